package commit

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// indexUpdate is one attempt's dealings with the workspace's index. Before the first write it leaves an intent, which sends
// readers to the objects' own metadata until the index has the cut's records.
type indexUpdate struct {
	index *index.Index
	cut   *cut
	// snapshot opens the index the first time that it is called.
	snapshot func() (*index.Snapshot, error)
	// batch is nil until the intent has been written.
	batch *index.Cut
	// complete means that batch has all that any attempt has published. Otherwise the intent has to stay.
	complete atomic.Bool
}

func newIndexUpdate(ctx context.Context, ix *index.Index, c *cut) *indexUpdate {
	u := &indexUpdate{index: ix, cut: c}
	u.snapshot = sync.OnceValues(func() (*index.Snapshot, error) { return ix.Open(ctx, c.ws) })
	u.complete.Store(c.Mode == modeWrite) // which has no earlier attempt
	return u
}

// begin writes the intent.
func (u *indexUpdate) begin(ctx context.Context) error {
	var paths []string
	for _, ch := range u.cut.changes {
		if ch.Op == api.OpPut && ch.Hold == "" {
			paths = append(paths, ch.Path)
		}
	}
	batch, err := u.index.Begin(ctx, u.cut.ws, u.cut.Run.ID+"."+u.cut.ID, paths)
	if err == nil {
		u.batch = batch
	}
	return err
}

// describe returns the records of objects that the cut has not yet written to.
func (u *indexUpdate) describe(ctx context.Context, found []storage.Object) ([]index.Record, error) {
	if len(found) == 0 {
		return nil, nil
	}
	snapshot, err := u.snapshot()
	if err != nil {
		return nil, err
	}
	return snapshot.DescribeBefore(ctx, u.batch, found)
}

// addEarlier adds what earlier attempts have published, except where someone has written since.
func (u *indexUpdate) addEarlier(ctx context.Context, steps []*step, resent bool) error {
	if u.batch == nil && resent {
		if err := u.begin(ctx); err != nil {
			return err
		}
	}
	for _, s := range steps {
		switch {
		case s.result.Outcome != api.Published:
		case s.Op == api.OpPut:
			u.addIfCurrent(s)
		case s.Op == api.OpMkdir || !s.exists():
			u.add(s, nil)
		}
	}
	u.complete.Store(true)
	return nil
}

// addIfCurrent is add for a put that an earlier attempt published.
func (u *indexUpdate) addIfCurrent(s *step) {
	if s.found.ETag == s.result.Version {
		u.add(s, nil)
	}
}

// add adds a published step. content, if it is not nil, may go in a pack.
func (u *indexUpdate) add(s *step, content []byte) {
	switch {
	case s.withdraws():
	case s.Op == api.OpDelete:
		u.batch.Remove(s.Path)
	case s.Op == api.OpRmdir:
		u.batch.RemoveDir(s.Path)
	default:
		if s.origin.Pack != (index.Location{}) {
			content = nil
		}
		u.batch.Add(index.Record{
			Path: s.Path, Version: s.result.Version, Size: s.Size(), Attr: s.Attr, Target: s.Target,
			SHA256: s.result.SHA256, Pack: s.origin.Pack,
		}, content)
	}
}

// maxUnindexed is the most files for which a cut is answered ahead of its records. That saves a round trip, and until they
// arrive costs a reader one request for each.
const maxUnindexed = 8

// intentSuffices reports whether the objects' own metadata has all that the cut's records would say.
func (u *indexUpdate) intentSuffices() bool {
	return len(u.cut.changes) <= maxUnindexed && !slices.ContainsFunc(u.cut.changes, func(ch *change) bool { return ch.Op != api.OpPut })
}

// finish writes the records. The intent goes, unless the cut has failed and will be sent again.
func (u *indexUpdate) finish(ctx context.Context, failed bool, background *sync.WaitGroup) error {
	switch {
	case u.batch == nil || !u.complete.Load():
		return nil
	case failed && u.cut.Mode == ModeCut:
		return u.batch.Interrupt(ctx)
	case u.cut.Mode == modeWrite || u.cut.Mode == ModeCut && u.intentSuffices():
		background.Go(func() { objects.LogCleanup(u.batch.Finish(context.WithoutCancel(ctx))) })
		return nil
	}
	return u.batch.Finish(ctx)
}
