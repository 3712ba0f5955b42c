package gate_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// share has the edits share one cut, and returns the code of each one's failure.
func (b *bench) share(run *access.Run, edits ...edit) []api.Code {
	// The edits gather behind a write that waits for the lock on the run. It is in conflict, and so leaves nothing.
	_, unlock, err := b.Locks.Runs.Lock(b.ctx, lock.Set{run.ID: true})
	check(err)
	codes := make([]api.Code, len(edits))
	var writes sync.WaitGroup
	writes.Go(func() {
		_, err := b.write(run, writeOf("ahead", "stale", "x"))
		b.expectCode(err, api.CodeConflict)
	})
	await(func() bool { return b.Locks.Runs.Len() == 2 })
	for i, e := range edits {
		writes.Go(func() {
			result, err := b.write(run, e)
			codes[i] = api.CodeOf(err)
			if err == nil && result.Outcome == "" || err != nil && codes[i] == "" {
				b.t.Errorf("writing %s gave %+v, %v", e.Path, result, err)
			}
		})
		await(func() bool { return b.Commits.Gathered(run) == i+1 })
	}
	unlock()
	writes.Wait()
	return codes
}

func errOf[T any](_ T, err error) error { return err }

func TestChangesThatShareACut(t *testing.T) {
	t.Parallel()
	b := newBenchOn(t, s3server.Versitygw)
	b.opts.GatherFor = time.Hour
	b.restart()
	b.probed()
	files := map[string]string{}
	expect := func(t *testing.T, got []api.Code, added map[string]string, want ...api.Code) {
		t.Helper()
		if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
			t.Errorf("the failures are %q, want %q", got, want)
		}
		maps.Copy(files, added)
		b.expectPlain(files)
	}

	t.Run("cost little more than a request each", func(t *testing.T) {
		var edits []edit
		for i := range 15 {
			path := fmt.Sprint("a/b/", i)
			edits, files[path] = append(edits, writeOf(path, "", path)), path
		}
		run := b.start(everything)
		expect(t, b.share(run, edits...), nil, make([]api.Code, len(edits))...)
		// The write ahead has its own intent. The batch needs one listing, and a HEAD for each directory above.
		// The index's own requests go on in the background.
		count := func(op s3proxy.Op) int {
			return b.S3.Proxy.Count(s3proxy.Is(op), s3proxy.Not(s3proxy.Key(grant.Reserved)), s3proxy.Not(s3proxy.Key("ahead")))
		}
		intents := b.S3.Proxy.Count(s3proxy.Is(s3proxy.Put), s3proxy.Key(".intent"))
		if count(s3proxy.Put) != len(edits) || count(s3proxy.Head) != 2 || intents != 2 {
			t.Errorf("the requests were %v", b.S3.Proxy.Requests())
		}
		if n := len(b.events(run, receipt.Published)); n != len(edits) {
			t.Errorf("the log has %d of %d files", n, len(edits))
		}
	})
	t.Run("fail each by itself", func(t *testing.T) {
		run := b.start(everything)
		codes := b.share(run, writeOf("new", "", "new"), writeOf("a/b/1", "", "taken"), writeOf("a/b", "", "a directory"),
			writeOf("a/b/2/c", "", "below a file"), writeOf("a/b/3", "stale", "x"), writeOf("a/b/4", b.object("a/b/4").ETag, "4"))
		expect(t, codes, map[string]string{"new": "new", "a/b/4": "4"}, "", api.CodeConflict, api.CodeConflict, api.CodeConflict, api.CodeConflict, "")
		codes = b.share(run, writeOf("c", "", "c"), writeOf("a/b/1", "", "taken"), writeOf("a/b/3", "stale", "x"))
		expect(t, codes, map[string]string{"c": "c"}, "", api.CodeConflict, api.CodeConflict)
		b.expectHeld(run, nil)
	})
	t.Run("have one winner for a path", func(t *testing.T) {
		codes := b.share(b.start(everything), writeOf("twice", "", "same"), writeOf("twice", "", "same"))
		expect(t, []api.Code{min(codes[0], codes[1]), max(codes[0], codes[1])}, map[string]string{"twice": "same"}, "", api.CodeConflict)
	})
	t.Run("outlive one that loses a race", func(t *testing.T) {
		b.S3.Proxy.Inject(s3proxy.Before(func() { b.put("raced", "theirs") }), s3proxy.Is(s3proxy.Put), s3proxy.Key("raced"), s3proxy.Nth(1))
		run := b.start(everything)
		codes := b.share(run, writeOf("d", "", "d"), writeOf("raced", "", "mine"), writeOf("c", b.object("c").ETag, "later"))
		expect(t, codes, map[string]string{"d": "d", "raced": "theirs", "c": "later"}, "", api.CodeConflict, "")
		if n := len(b.events(run, receipt.Published)); n != 2 {
			t.Errorf("the log has %d files, want 2", n)
		}
	})
	t.Run("outlive one that the store refuses", func(t *testing.T) {
		defer b.S3.Proxy.Heal()
		refuse := s3proxy.Status(http.StatusForbidden, "AccessDenied")
		files["unchecked"] = "theirs"
		base := b.put("unchecked", "theirs")
		b.S3.Proxy.Inject(refuse, s3proxy.Key("unchecked"))
		b.S3.Proxy.Inject(refuse, s3proxy.Is(s3proxy.Put), s3proxy.Key("unwritten"))
		run := b.start(everything)
		codes := b.share(run, writeOf("e", "", "e"), writeOf("unchecked", base, "x"))
		expect(t, codes, map[string]string{"e": "e"}, "", api.CodeInternal)
		codes = b.share(run, writeOf("f", "", "f"), writeOf("unwritten", "", "x"), writeOf("e", b.object("e").ETag, "later"))
		expect(t, codes, map[string]string{"f": "f", "e": "later"}, "", api.CodeInternal, "")
		expectEqual(t, "the files in the log", len(b.events(run, receipt.Published)), 3)
		// Only what may have been written keeps its intent.
		b.awaitIntents(1)
		check(b.S3.Direct.Delete(b.ctx, b.ws.Bucket, storage.Object{Key: b.intents()[0]}))
	})
	t.Run("are on the record when the store deletes only some", func(t *testing.T) {
		defer b.S3.Proxy.Heal()
		b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
			check(b.S3.Direct.Delete(b.ctx, b.ws.Bucket, storage.Object{Key: b.ws.Key("a/b/5")}))
			s3proxy.Status(http.StatusForbidden, "AccessDenied")(e)
		}, s3proxy.Is(s3proxy.Delete, s3proxy.DeleteMany), s3proxy.Not(s3proxy.Key(grant.Reserved)))
		run := b.start(everything)
		codes := b.share(run, deleteOf("a/b/5", b.object("a/b/5").ETag), deleteOf("a/b/6", b.object("a/b/6").ETag))
		delete(files, "a/b/5")
		expect(t, codes, nil, "", api.CodeInternal)
		b.undo(run, false)
		expect(t, nil, map[string]string{"a/b/5": "a/b/5"})
	})
	t.Run("leave out one whose key was taken while its bytes arrived", func(t *testing.T) {
		run := b.start(everything)
		slowBody, slowSender := io.Pipe()
		cutBody, cutSender := io.Pipe()
		ctx, leave := context.WithCancel(b.ctx)
		left, committed := make(chan error, 1), make(chan error)
		go func() { left <- errOf(b.Commits.Write(ctx, run, writeOf("busy", "", "xx").Change, slowBody)) }()
		must(io.WriteString(slowSender, "x"))
		go func() {
			committed <- errOf(b.Commits.Commit(b.ctx, b.start(everything), &parcelOf(writeOf("busy", "", "yy")).Cut, cutBody))
		}()
		must(io.WriteString(cutSender, "y"))
		must(io.WriteString(slowSender, "x"))
		check(slowSender.Close())
		leave()
		select { // a cut that is shared would wait on
		case err := <-left:
			expectEqual(t, "the write ended with its caller", errors.Is(err, context.Canceled), true)
		case <-time.After(20 * time.Second):
			t.Error("the write still waits")
		}
		must(io.WriteString(cutSender, "y"))
		check(cutSender.Close())
		check(<-committed)
		expect(t, nil, map[string]string{"busy": "yy"})
	})
	t.Run("leave no intent when they fail before it is written", func(t *testing.T) {
		headed := make(chan struct{})
		defer b.S3.Proxy.Heal()
		b.S3.Proxy.Inject(func(e s3proxy.Exchange) { e.Forward(); close(headed) }, s3proxy.Is(s3proxy.Head), s3proxy.Key("gone"), s3proxy.Nth(1))
		b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
			e.Forward()
			<-headed
			select { // the reply comes once the conflict has had time to break the request off
			case <-e.Request.Context().Done():
			case <-time.After(200 * time.Millisecond):
			}
		}, s3proxy.Is(s3proxy.Put), s3proxy.Key(".intent"))
		_, err := b.write(b.start(everything), writeOf("gone", "stale", "x"))
		b.expectCode(err, api.CodeConflict)
		b.awaitIntents(0)
	})
	t.Run("show their attributes before the index has them", func(t *testing.T) {
		stall := b.S3.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key(".segment"))
		defer stall.Remove()
		run := b.start(everything)
		must(b.write(run, writeOf("prompt", "", "x")))
		if got := b.tree(run, api.Everything)["prompt"].Attr; got != fileAttr {
			t.Errorf("the attributes are %+v, want %+v", got, fileAttr)
		}
	})
}
