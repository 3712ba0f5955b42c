package commit

import (
	"io"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Mode says what becomes of a cut that cannot be published.
type Mode int

const (
	// ModeCut is for a run's own work, which must not be lost. What cannot be published is held, and so are the run's
	// later cuts. After a failure the cut is sent again under the same id.
	ModeCut Mode = iota
	// ModePublish is for apply and undo. The cut is published whole or fails, and is never held.
	ModePublish
	// modeWrite is for independent writes whose callers wait for the answer. A conflict fails, but a run that may not
	// publish holds. The answer does not wait for the index.
	modeWrite
	// modeRollback puts back what an unfinished cut has changed. It needs no authority, and keeps no history.
	modeRollback
	// modeReplay is for every cut of a replay. It logs what would be written, and stores nothing.
	modeReplay
)

// failsOnConflict reports whether a conflict, or a refusal by the store, is an error and not a reason to hold.
func (m Mode) failsOnConflict() bool { return m != ModeCut && m != modeReplay }

// Request asks for one cut.
type Request struct {
	Run     *access.Run
	Mode    Mode
	ID      string
	Changes []Change
	// Body has the changes' inline bytes, in order. It may be nil if there are none.
	Body io.Reader
	// Holder, if set, is another run whose held changes these are. The cut takes their content from there.
	Holder string
	// Authors made those changes. If the changes are held again, their authors still may not apply them.
	Authors []held.Author
	// Partial means that changes on which these may depend stay held, so that these must be held too.
	Partial bool
	// Merges are recorded with the cut.
	Merges []ledger.Merge
	// Hint, if set, is the way out of a conflict that fails the cut.
	Hint string
}

// Change is a change, with what the caller already knows about it.
type Change struct {
	api.Change
	// WriteID marks the object, so that a later attempt knows it for its own. By default it follows from the cut's id.
	WriteID string
	// CaptureDir is the directory that holds the captures, if the change belongs to one.
	CaptureDir string
	// StoredSHA256, if set, is the digest of the stored version that is the whole content.
	StoredSHA256 string
	// Restores, if it has a key, is the object whose header and properties the change brings back.
	Restores storage.Object
	// Replaces, if set, describes the version Base.
	Replaces *index.Record
}

// FromHeld returns the change that publishes a held one.
func FromHeld(e *held.Entry) api.Change {
	if e.Op != api.OpPut {
		return api.Change{Op: e.Op, Path: e.Path, Base: e.Expect, Attr: e.Attr, Empty: e.Empty}
	}
	c := PutStored(e.Shown().Entry, e.Expect)
	c.ContentType = e.ContentType
	return c
}

// PutStored returns the change that puts a stored version, whole, over base.
func PutStored(e api.Entry, base string) api.Change {
	c := api.Change{Op: api.OpPut, Path: e.Path, Base: base, Attr: e.Attr, Target: e.Target}
	if e.Target == "" {
		c.Content = []api.Piece{{Size: e.Size, From: &api.Source{Path: e.Path, Version: e.Version}}}
	}
	return c
}
