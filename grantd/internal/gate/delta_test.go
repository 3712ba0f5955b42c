package gate_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const page = 4096

// database is a version of the file "db".
type database struct{ version, data string }

// update has a run overwrite or append bytes at offset, as a node would: it pins the version, and sends only the change.
func (b *bench) update(run *access.Run, old database, offset int, data string) database {
	b.t.Helper()
	check(b.Commits.Pin(b.ctx, run, api.PinRequest{Sources: []api.Source{{Path: "db", Version: old.version}}}))
	end := min(offset+len(data), len(old.data))
	e := putOf("db", old.version, stored("db", old.version, 0, offset), inline(len(data)), stored("db", old.version, end, len(old.data)-end))
	return database{b.commit(run, api.Published, e.sending(data))[0].Version, old.data[:offset] + data + old.data[end:]}
}

func (b *bench) seedDatabase(size int) database {
	data := noise(0, size)
	return database{b.put("db", data), data}
}

func (b *bench) historySize() (size int) {
	for _, key := range b.reserved("history") {
		size += int(must(b.S3.Direct.Head(b.ctx, b.ws.Bucket, key)).Size)
	}
	return size
}

// expectReadable checks that each version reads whole, or else that it is gone.
func (b *bench) expectReadable(want bool, versions ...database) {
	b.t.Helper()
	reader := b.start(everything)
	defer b.finish(reader)
	for i, v := range versions {
		data, err := b.View.Bytes(b.ctx, reader, "", api.Entry{Path: "db", Version: v.version, Size: int64(len(v.data))})
		if want && (err != nil || string(data) != v.data) || !want && api.CodeOf(err) != api.CodeStale {
			b.t.Errorf("version %d of %d reads as %.8s, %v; readable should be %v", i, len(versions), digest(string(data)), err, want)
		}
	}
}

func TestSmallChangesToALargeFileCostTheirSizeAndCanBeUndone(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const size, changes = 9 * mib, 4
	versions := []database{b.seedDatabase(size)}
	var runs []*access.Run
	for i := range changes {
		runs = append(runs, b.start(everything))
		versions = append(versions, b.update(runs[i], versions[i], []int{5 * mib, 0, size, 5*mib + 100}[i], noise(byte(i+1), page)))
		b.finish(runs[i])
	}
	expectEqual(t, "history's size", b.historySize(), size+(changes-1)*page)
	for i := changes - 1; i >= 0; i-- {
		b.undo(runs[i], false)
		b.expectPlain(map[string]string{"db": versions[i].data})
	}
	if used := b.historySize(); used > size+2*changes*page {
		t.Errorf("after the undos, history has %d bytes", used)
	}
	check(b.S3.Direct.Delete(b.ctx, b.ws.Bucket, storage.Object{Key: b.ws.Key("db")}))
	b.restart()
	b.expectReadable(true, versions...)
	check(b.History.Expire(b.ctx, time.Now().AddDate(0, 0, 8)))
	expectEqual(t, "what is left of history", b.historySize(), 0)
	b.expectReadable(false, versions...)
}

func TestDeltasReadAsTheirVersionsWhateverTheChanges(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	random := rand.New(rand.NewPCG(1, 2))
	versions := []database{b.seedDatabase(history.Large + 400_000)}
	run, _ := b.start(everything), b.start(everything)
	for i := range 24 {
		old := versions[i]
		at, n := random.IntN(len(old.data)-50_000), 1+random.IntN(50_000)
		head, tail := stored("db", old.version, 0, at), stored("db", old.version, at+n, len(old.data)-at-n)
		var e edit
		var data string
		switch fresh := noise(byte(i+1), n); i % 4 {
		case 0:
			e, data = putOf("db", old.version, head, inline(n), tail).sending(fresh), old.data[:at]+fresh+old.data[at+n:]
		case 1:
			e, data = putOf("db", old.version, tail, head), old.data[at+n:]+old.data[:at]
		case 2:
			e, data = putOf("db", old.version, head, api.Piece{Size: int64(2 * n), Zero: true}, tail), old.data[:at]+string(make([]byte, 2*n))+old.data[at+n:]
		case 3:
			e, data = putOf("db", old.version, head, tail, inline(n)).sending(fresh), old.data[:at]+old.data[at+n:]+fresh
		}
		versions = append(versions, database{b.commit(run, api.Published, e)[0].Version, data})
	}
	last := versions[len(versions)-1]
	b.commit(run, api.Published, putOf("renamed", "", stored("db", last.version, 0, len(last.data))), deleteOf("db", last.version))
	b.expectPlain(map[string]string{"renamed": last.data})
	b.expectReadable(true, versions...)
	if size := b.historySize(); size > 3*len(last.data) {
		t.Errorf("history has %d bytes of a file of %d", size, len(last.data))
	}
}

func TestExpirySparesWhatADeltaRestsOn(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(everything)
	v0 := b.seedDatabase(history.Large)
	v1 := b.update(run, v0, 0, "one")
	v2 := b.update(run, v1, page, "two")
	forked := b.fork(run)
	v3 := b.update(run, v2, 2*page, "three")
	b.update(run, v3, 3*page, "four")
	b.put("db", "another tool's")
	b.finish(run)
	check(b.ledger.Seen(b.ctx, []string{forked.ID}, time.Now()))
	check(b.History.DropInterim(b.ctx, time.Now(), 0))
	check(b.History.Expire(b.ctx, time.Now().AddDate(0, 0, 8)))
	b.expectSeen(forked, map[string]string{"db": v2.data})
	b.expectReadable(false, v1, v3)
	expectEqual(t, "history's size", b.historySize(), history.Large+len("onetwo"))
}

func TestADeltaIsMadeOnlyOfWhatHistoryStillHas(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(everything)
	v0 := b.seedDatabase(history.Large)
	v1 := b.update(run, v0, 0, "one")
	v2 := b.update(run, v1, page, "two")
	check(b.S3.Direct.Delete(b.ctx, b.ws.Bucket, storage.Object{Key: b.reserved("history/1/deltas")[0]}))
	v3 := b.update(run, v2, 2*page, "three")
	b.expectReadable(true, v0, v2)
	check(b.S3.Direct.Delete(b.ctx, b.ws.Bucket, storage.Object{Key: history.Key(b.ws, "db", v0.version)}))
	b.update(run, v3, 3*page, "four")
	b.expectReadable(false, v0, v1, v2)
	b.expectReadable(true, v3)
}

func TestARunsOwnVersionsGoOnceNobodyCanNeedThem(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	first := b.seedDatabase(history.Large)
	writer, client := b.start(everything), b.startAs(api.KindAPI, everything)
	mount := b.startAs(api.KindMount, everything)
	versions := []database{first}
	rewrite := func(data string) {
		version := b.commit(writer, api.Published, writeOf("db", versions[len(versions)-1].version, data))[0].Version
		versions = append(versions, database{version, data})
	}
	rewrite(noise(1, history.Large))
	rewrite(first.data) // the run has now written the version that its undo needs
	rewrite(noise(2, history.Large))
	for i := range 3 {
		versions = append(versions, b.update(writer, versions[len(versions)-1], i*page, "changed"))
	}
	rewrite(noise(3, history.Large))
	rewrite(noise(4, history.Large))
	opened := receipt.Event{Seq: 1, Kind: receipt.Read, Path: "db", Version: versions[4].version}
	check(b.ledger.Report(b.ctx, mount.ID, []receipt.Event{opened}))

	all := b.historySize()
	for _, next := range []func(){
		func() { b.finish(writer) },
		func() { check(b.ledger.Seen(b.ctx, []string{mount.ID, client.ID}, time.Now())) },
		func() { b.finish(client) },
	} {
		expectEqual(t, "history's size while a run may need it", b.historySize(), all)
		next()
		check(b.History.DropInterim(b.ctx, time.Now(), 0))
	}
	b.expectReadable(true, first, versions[4])
	b.expectReadable(false, versions[1], versions[5], versions[6], versions[7])
	expectEqual(t, "history's size", b.historySize(), 2*history.Large+len("changed"))
	b.undo(writer, false)
	b.expectPlain(map[string]string{"db": first.data})
}
