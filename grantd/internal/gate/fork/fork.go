// Package fork works out how a fork differs from the bucket, and what it has changed. It checks no grant: its callers do.
//
// A fork copies nothing when it is made. Its files are those of the bucket, with every cut that was published since then
// reversed, and with the fork's own cuts laid on top. The ledger has the effects of both kinds of cut. History keeps what
// the first kind replaced, and the fork's directory has what the second kind wrote.
package fork

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

const cachedStates = 128

// Ledger is what Forks needs of grantd's database.
type Ledger interface {
	LastNotice(ctx context.Context) (int64, error)
	Fork(ctx context.Context, id string) (*ledger.Fork, error)
	EffectsBetween(ctx context.Context, w grant.Workspace, fork string, after, upTo int64) ([]ledger.EffectBatch, error)
	MergesOf(ctx context.Context, id string) ([]ledger.Merge, error)
	MergesInto(ctx context.Context, id string) ([]ledger.Merge, error)
}

// Forks serves all forks of one store. It is safe for concurrent use.
type Forks struct {
	ledger Ledger
	// states is by a fork's id.
	states *lru.Cache[string, *state]
}

// New returns a Forks.
func New(l Ledger) *Forks { return &Forks{l, objects.NewCache[string, *state](cachedStates)} }

// Check fails for a fork that has been removed.
func (f *Forks) Check(ctx context.Context, id string) error {
	record, err := f.ledger.Fork(ctx, id)
	switch {
	case errors.Is(err, ledger.ErrNotFound):
		return &api.Error{Code: api.CodeDenied, Message: "the ledger does not have the grant's fork", Hint: "mint a new grant"}
	case err == nil && record.Removed:
		return &api.Error{Code: api.CodeDenied, Message: fmt.Sprintf("fork %s has been removed", record.Name), Hint: "mint a new grant"}
	}
	return err
}

// span is the cuts of one fork that another shows: those up to the notice upTo.
type span struct {
	*ledger.Fork
	upTo int64
}

// spans returns one for each fork of a lineage, as its last fork shows them at the notice now.
func (f *Forks) spans(ctx context.Context, lineage grant.Lineage, now int64) ([]span, error) {
	spans := make([]span, len(lineage))
	for i := len(lineage) - 1; i >= 0; i-- {
		record, err := f.ledger.Fork(ctx, lineage[i])
		if err != nil {
			return nil, err
		}
		spans[i] = span{record, now}
		now = record.Seq
	}
	return spans, nil
}

// Change is what one cut or several found in a slot, and what they left there. Nil is nothing.
type Change struct {
	ledger.Slot
	Before, After *index.Record
	// Capture marks a part of a run's captured root file system.
	Capture bool
}

// ChangeOf returns an effect as a change.
func ChangeOf(e *ledger.Effect) Change {
	c := Change{e.Slot(), RecordOf(e.Before, e.BeforeSHA256), RecordOf(e.After, e.SHA256), e.Capture}
	for _, side := range []*index.Record{c.Before, c.After} {
		if side != nil {
			side.Path = e.Path
		}
	}
	return c
}

// Effect returns a fork's change as an effect.
func (c Change) Effect() *ledger.Effect {
	e := &ledger.Effect{Effect: api.Effect{Path: c.Path, Before: EntryOf(c.Before), After: EntryOf(c.After), Capture: c.Capture, InFork: true}}
	if c.After != nil {
		e.SHA256 = c.After.SHA256
	}
	return e
}

// EntryOf returns a record as an entry, or nil for nil.
func EntryOf(r *index.Record) *api.Entry {
	if r == nil {
		return nil
	}
	return new(r.Entry())
}

// RecordOf returns an entry as a record, or nil for nil.
func RecordOf(e *api.Entry, sha256 string) *index.Record {
	if e == nil {
		return nil
	}
	return &index.Record{Path: e.Path, Version: e.Version, Size: e.Size, Attr: e.Attr, Target: e.Target, SHA256: sha256}
}

// changesIn yields the effects that lie within ws, with the paths that they have there, and the batch of each.
func changesIn(ws grant.Workspace, batches []ledger.EffectBatch) iter.Seq2[Change, *ledger.EffectBatch] {
	return func(yield func(Change, *ledger.EffectBatch) bool) {
		root := ws.Key("")
		for i := range batches {
			for _, e := range batches[i].Effects {
				var inside bool
				e.Path, inside = strings.CutPrefix(batches[i].Workspace.Key(e.Path), root)
				if inside && !yield(ChangeOf(&e), &batches[i]) {
					return
				}
			}
		}
	}
}
