package source_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
)

var zero = strings.Repeat("0", 40)

func command(line string) string { return fmt.Sprintf("%04x%s0000", len(line)+4, line) }

func deletion(old, ref string) string {
	return command(old + " " + zero + " " + ref + "\x00 report-status side-band-64k")
}

func (s *sandbox) post(repo, body string, headers ...string) string {
	return s.request(http.MethodPost, repo+"/git-receive-pack", strings.NewReader(body), headers...)
}

// prepared returns the body of a push of a new branch, whose pack is larger than any buffer on its way.
func (s *sandbox) prepared(branch string) string {
	id := s.sh("start; head -c 1000000 /dev/urandom > big; commit big; echo HEAD | git pack-objects -q --revs --delta-base-offset --stdout > ../pack; git rev-parse HEAD")
	pack, err := os.ReadFile(filepath.Join(s.dir, "pack"))
	check(s.t, err)
	return command(zero+" "+id+" refs/heads/"+branch+"\x00 report-status side-band-64k") + string(pack)
}

func sorted(ids []string) []string { return slices.Sorted(slices.Values(ids)) }

func TestPush(t *testing.T) {
	w := newTapped(t)
	start := w.seed(t, "acme/app")
	const repo, writer = "acme/app", "acme/*:write"

	t.Run("refs, commits and verdicts are recorded", func(t *testing.T) {
		old := w.seed(t, "acme/log")
		hook := "#!/bin/sh\ntest $1 != refs/heads/locked || { echo 'locked by policy'; exit 1; }\n"
		check(t, os.WriteFile(w.Path("acme/log")+"/hooks/update", []byte(hook), 0o755))
		s := w.sandbox(t, writer)
		// Long messages make git send commits as deltas.
		ids := strings.Fields(s.sh(`git clone -q $HOST/acme/log; cd log; for i in 1 2 3 4 5; do commit "$(seq 500) $i"; done; git rev-list origin/main..`))
		s.fails("git -C log push origin main main:locked", "locked by policy")
		refs := []receipt.Ref{{Name: "refs/heads/main", Old: old, New: ids[0]}, {Name: "refs/heads/locked", Old: zero, New: ids[0]}}
		equal(t, "the refs before", s.lastPush(receipt.Pushing).Refs, refs)
		refs[1].Rejected = "hook declined"
		equal(t, "the refs after", s.lastPush(receipt.Pushed).Refs, refs)
		equal(t, "the commits", sorted(s.lastPush(receipt.Pushed).Commits), sorted(ids))
		equal(t, "main", w.tip("acme/log", "main"), ids[0])

		s.sh("cd log; git push origin main:spare; git push --atomic origin :spare")
		equal(t, "a deletion", s.lastPush(receipt.Pushed), receipt.Push{Refs: []receipt.Ref{{Name: "refs/heads/spare", Old: ids[0], New: zero}}})
		s.fails("git -C log push -o repo.private=false origin main:public", "does not support push options")
	})

	t.Run("a small change to a file, from a shallow clone", func(t *testing.T) {
		w.seed(t, "acme/thin")
		s := w.sandbox(t, writer)
		head := s.sh(`git clone -q $HOST/acme/thin; cd thin; seq 9999 > log; commit a; git push -q; cd ..
			git clone -q --depth 1 $HOST/acme/thin shallow; cd shallow; commit b; git push -q; git rev-parse HEAD`)
		equal(t, "the commits", s.lastPush(receipt.Pushed).Commits, []string{head})
		equal(t, "main", w.tip("acme/thin", "main"), head)
	})

	t.Run("SHA-256 ids", func(t *testing.T) {
		_, err := w.Git("acme/long", "init", "--bare", "--object-format=sha256")
		check(t, err)
		s := w.sandbox(t, writer)
		head := s.sh("start --object-format=sha256; git push -q $HOST/acme/long main; git rev-parse HEAD")
		equal(t, "the commits", s.lastPush(receipt.Pushed).Commits, []string{head})
	})

	t.Run("a pack that git sends in chunks", func(t *testing.T) {
		s := w.sandbox(t, writer)
		head := s.sh("start; head -c 3000000 /dev/urandom > big; commit big; git push -q $HOST/acme/app main:big; git rev-parse HEAD")
		equal(t, "big", w.tip(repo, "big"), head)
	})

	// halfway starts a push and returns once the host has read part of it. finish sends the rest.
	halfway := func(s *sandbox, branch string) (finish func() string) {
		body, reading, ended := s.prepared(branch)+strings.Repeat("padding", 20_000), make(chan struct{}), make(chan struct{})
		w.tapPosts(s.t, func(rw http.ResponseWriter, r *http.Request) {
			defer close(ended)
			var begun bytes.Buffer
			_, _ = io.CopyN(&begun, r.Body, 100_000)
			close(reading)
			r.Body = io.NopCloser(io.MultiReader(&begun, r.Body))
			w.host.ServeHTTP(rw, r)
		})
		rest, more := io.Pipe()
		s.t.Cleanup(func() { more.Close() })
		reply := make(chan string, 1)
		go func() {
			reply <- s.request(http.MethodPost, repo+"/git-receive-pack", io.MultiReader(strings.NewReader(body[:500_000]), rest))
		}()
		select {
		case <-reading:
		case got := <-reply:
			s.t.Fatalf("got %s before the host read anything", got)
		}
		return func() string {
			go func() {
				_, _ = io.WriteString(more, body[500_000:])
				more.Close()
			}()
			defer func() {
				rest.Close()
				<-ended
			}()
			return <-reply
		}
	}

	t.Run("a pack streams", func(t *testing.T) {
		contains(t, halfway(w.sandbox(t, writer), "streamed")(), "ok refs/heads/streamed")
	})

	t.Run("a push that cannot be recorded does not happen", func(t *testing.T) {
		s := w.sandbox(t, writer)
		finish := halfway(s, "late")
		check(t, s.run.Finish(t.Context(), receipt.Exit{}))
		finish()
		equal(t, "late", w.tip(repo, "late"), "")
		equal(t, "recorded", s.events(receipt.Pushing), nil)
	})

	t.Run("revocation stops a push on its way", func(t *testing.T) {
		token := w.Mint(sources(t, writer))
		s := w.under(t, token)
		finish := halfway(s, "revoked")
		w.revoke(t, token)
		finish()
		equal(t, "revoked", w.tip(repo, "revoked"), "")
	})

	t.Run("a push that cannot be read moves nothing", func(t *testing.T) {
		s := w.sandbox(t, writer)
		before, err := w.Git(repo, "for-each-ref")
		check(t, err)
		good := s.prepared("odd")
		var zipped bytes.Buffer
		zipper := gzip.NewWriter(&zipped)
		_, _ = io.WriteString(zipper, good)
		check(t, zipper.Close())
		contains(t, s.post(repo, zipped.String(), "Content-Encoding", "gzip"), "not the start of a packet")
		del := start + " " + zero + " refs/heads/main"
		for message, body := range map[string]string{
			"cut short":                      good[:len(good)-1],
			"pack is damaged":                strings.Replace(good, "PACK", "PICK", 1),
			"does not ask for report-status": command(del),
			"push-options":                   command(del+"\x00 report-status push-options") + command("repo.private=false"),
			"is not a command":               command("push-cert\x00 report-status"),
			"for a further ref":              strings.TrimSuffix(deletion(start, "refs/heads/main"), "0000") + command(del),
		} {
			s.post(repo, body)
			refusals := s.events(receipt.Refused)
			contains(t, refusals[len(refusals)-1].Reason, message)
		}
		after, err := w.Git(repo, "for-each-ref")
		check(t, err)
		equal(t, "the refs", after, before)
		equal(t, "recorded", s.events(receipt.Pushing), nil)
	})

	t.Run("limits", func(t *testing.T) {
		s := w.sandbox(t, writer)
		var many strings.Builder
		many.WriteString(strings.TrimSuffix(deletion(start, "refs/heads/main"), "0000"))
		for i := range 10_000 {
			many.WriteString(strings.TrimSuffix(command(fmt.Sprint(start, " ", zero, " refs/tags/v", i)), "0000"))
		}
		contains(t, s.post(repo, many.String()+"0000"), "push fewer at a time")

		arrived, proceed := make(chan struct{}), make(chan struct{})
		w.tapPosts(t, func(http.ResponseWriter, *http.Request) { arrived <- struct{}{}; <-proceed })
		var pushes sync.WaitGroup
		for range 4 {
			pushes.Go(func() { s.post(repo, deletion(start, "refs/heads/none")) })
			<-arrived
		}
		contains(t, s.post(repo, deletion(start, "refs/heads/none")), "4 pushes in progress")
		close(proceed)
		pushes.Wait()
		w.override.Store(nil)
		s.sh("start; git push $HOST/acme/app main:afterwards")
	})

	t.Run("a host that refuses the request", func(t *testing.T) {
		w.tapPosts(t, func(rw http.ResponseWriter, _ *http.Request) { http.Error(rw, "archived", http.StatusForbidden) })
		s := w.sandbox(t, writer)
		s.fails("start; git push $HOST/acme/app main:archived", "archived")
		equal(t, "the verdict", s.lastPush(receipt.Pushed).Refs[0].Rejected, "the host did not take the request")
	})

	t.Run("a lost verdict is not made up", func(t *testing.T) {
		w.tapPosts(t, func(_ http.ResponseWriter, r *http.Request) {
			w.host.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		})
		s := w.sandbox(t, writer)
		s.fails("start; git push $HOST/acme/app main:lost", "gave no verdict")
		equal(t, "the commits", s.lastPush(receipt.Pushing).Commits, []string{w.tip(repo, "lost")})
		equal(t, "verdicts", s.events(receipt.Pushed), nil)
	})

	t.Run("hanging up does not hide the verdict", func(t *testing.T) {
		s := w.sandbox(t, writer)
		body := s.prepared("hasty")
		ctx, hangUp := context.WithCancel(t.Context())
		gone := make(chan struct{})
		w.tapPosts(t, func(rw http.ResponseWriter, r *http.Request) {
			all, _ := io.ReadAll(r.Body)
			hangUp()
			<-gone
			r.Body = io.NopCloser(bytes.NewReader(all))
			w.host.ServeHTTP(rw, r)
		})
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://gateway/source/acme/app/git-receive-pack", strings.NewReader(body))
		check(t, err)
		if resp, err := s.run.Broker().RoundTrip(req); err == nil {
			t.Errorf("got %s before the host answered", resp.Status)
			resp.Body.Close()
		}
		close(gone)
		eventually(t, "the verdict", func() bool { return len(s.events(receipt.Pushed)) == 1 })
	})
}
