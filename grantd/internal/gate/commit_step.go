package gate

import (
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// step is a change, and what the commit has found out about it. Only one goroutine at a time works on a step.
type step struct {
	api.Change
	// id is the write id. It includes the run's, so that no run can pass another's object off as its own.
	id, key string
	// capture is the directory that holds the capture directories, if the change belongs to one.
	capture string
	// stray marks a captured file that is held at a path outside the grant.
	stray   bool
	content content

	// found is what the bucket holds at key; it has no ETag if that is nothing.
	found storage.Object
	// existed marks a directory that the bucket has, by a marker or by what is below it.
	existed bool
	// before describes what the step replaces or removes, if anything.
	before *index.Record
	// restores is the object whose header an undo brings back.
	restores storage.Object
	// known is what an undo has just found at key.
	known *index.Record
	// expect is the version that the write is conditional on: Base, or an unseen object that predates the run.
	expect string
	// wrote means that this run wrote found.
	wrote bool
	// early marks a removal that makes way for a creation; lent, a version that another step takes bytes from.
	early, lent bool
	// kept is found's bytes in history, once they are there. keptType is the Content-Type that they have there, if known.
	kept     *span
	keptType string
	// origin is what the index knows of the stored version that is the whole content.
	origin index.Record
	// inspected is found with its properties, if keeping it in history has told them.
	inspected *storage.Object
	// own is the properties that the step's object gets. moved means that they are not those of found.
	own   storage.Properties
	moved bool

	// at is when this attempt published the step, if it did.
	at time.Time
	// reason is why this step is held, if it has one of its own.
	reason string
	// refusal is why the store would not carry the step out, in this attempt or an earlier one.
	refusal string
	lost    bool
	// stowed is the held content, once it is in the bucket.
	stowed written
	result api.Result
	// recorded means that the ledger has the result.
	recorded bool
	// unsure is the failure of a request that may have carried the step out all the same.
	unsure error
	// sent is the digest of the bytes in that request, if it is known.
	sent string
}

func (s *step) isDir() bool     { return s.Op == api.OpMkdir || s.Op == api.OpRmdir }
func (s *step) isRemoval() bool { return s.Op == api.OpDelete || s.Op == api.OpRmdir }
func (s *step) open() bool      { return s.result.Outcome == "" }

// bound reports whether the step is to be published unless the whole cut is held.
func (s *step) bound() bool { return s.open() && s.Hold == "" }

func (s *step) verb() string {
	if s.isRemoval() {
		return "delete"
	}
	return "write"
}
