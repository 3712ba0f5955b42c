package ledger

import (
	"math"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// CutRecord is what one attempt at a cut has done.
type CutRecord struct {
	// Cut is the id under which Progress is stored, in place of any earlier one.
	Cut      string
	Progress Progress
	// Holding becomes the reason for which the run's later cuts are held, unless it is empty or the run has one.
	Holding string
	// Writes are added to the set of paths and versions that the run has written.
	Writes []Write
	// Effects count as the run's, and also as Holder's, which is the run whose held changes the cut applies.
	Effects []Effect
	Holder  string
	// Events are appended to the run's log.
	Events []receipt.Event
	// Changed are the paths of which other runs are notified, as far as their grants show them.
	Changed []string
	// Ends, if set, is the ID of the RecentCut that ends with this record.
	Ends string
	// Fork is the id of the fork that has the effects, or "" if they were published.
	Fork string
	// BeforeForks means that the cut knew of no fork, and so may have kept nothing for one. A fork that was made meanwhile
	// counts as made after it.
	BeforeForks bool
	// OnHeld means that the cut changes a version that a run holds.
	OnHeld bool
	// Merges are those that the cut completes.
	Merges []Merge
}

// Progress is how far a cut has come. It is kept only while the run may still send the cut again.
type Progress struct {
	// Results has one element for each change. Those that are not yet decided have no Outcome.
	Results  []api.Result `json:"results"`
	Finished bool         `json:"finished"`
	// Refusals says, by the index of a change, why the store would not carry it out. It outlasts a rollback.
	Refusals map[int]string `json:"refusals,omitempty"`
}

// Write is a version that a run published or held. A directory has the version "".
type Write struct {
	Path, Version string
	// Unlisted means that no allow pattern covers the path, so that the run sees it only because it wrote it.
	Unlisted bool
}

// Slot is the place of a change. A path has one slot for a file and one for a directory, because a cut can replace one
// by the other.
type Slot struct {
	Path string `json:"path"`
	Dir  bool   `json:"dir,omitempty"`
}

// SlotOf returns the slot that an operation on path changes.
func SlotOf(op api.Op, path string) Slot {
	return Slot{Path: path, Dir: op == api.OpMkdir || op == api.OpRmdir}
}

// Key returns the key of the slot's object, which for a directory is its marker.
func (s Slot) Key(w grant.Workspace) string {
	if s.Dir {
		return w.Key(s.Path) + "/"
	}
	return w.Key(s.Path)
}

// Effect is a published change. It may name a version that its run never saw.
type Effect struct {
	api.Effect
	BeforeSHA256 string `json:"before_sha256,omitempty"`
	// BeforeType is the Content-Type of Before, if the cut saw it. History has only the latest for the same bytes.
	BeforeType string `json:"before_type,omitempty"`
}

// Slot returns the slot that was changed.
func (e *Effect) Slot() Slot { return Slot{Path: e.Path, Dir: e.IsDir()} }

// Implicit reports whether the effect is on a directory, and only follows from what happened to the files in it.
func (e *Effect) Implicit() bool {
	switch {
	case !e.IsDir() || e.After == nil:
		return false
	case e.Before == nil:
		return e.After.Version == ""
	}
	return e.Before.SameButTimes(e.After.Attr)
}

// RecentCut is a cut from its first write until it is finished or rolled back, and for a while after that.
type RecentCut struct {
	// ID is new each time that the cut begins.
	ID, Run, Cut string
	Workspace    grant.Workspace
}

// Unended is the sequence number of a cut that has not ended. It sorts after every notice.
const Unended int64 = math.MaxInt64

// Prior is what one change of a cut is about to replace. Its Effect has no After.
type Prior struct {
	Op api.Op `json:"op"`
	Effect
	// WriteID is set if it does not follow from the cut's id.
	WriteID string `json:"write_id,omitempty"`
}

// Slot returns the slot that is about to change.
func (p *Prior) Slot() Slot { return SlotOf(p.Op, p.Path) }

// Standing is the state of a run that decides how its cuts are treated.
type Standing struct {
	// Known means that the ledger has the run.
	Known bool
	// Holding, if set, is why every further cut is held.
	Holding string
	// Revoked means that the run's grant, or an ancestor of it, was revoked.
	Revoked bool
	// Open means that the run has not finished: it is running, or lost.
	Open bool
	// Overlapped means that another run in the same workspace has been open at some time since this one started.
	Overlapped bool
	// Forked means that there is a fork of this workspace, or of one around or within it. It implies Overlapped.
	Forked bool
}

// Upload is a multipart upload that is neither complete nor aborted.
type Upload struct {
	Token string
	// A Key that ends in a slash stands for all keys below it.
	Bucket, Key string
	// ID is the store's name for the upload. It is empty until the store has answered.
	ID      string
	Started time.Time
}

// Bundled says where in a bundle of history a version is.
type Bundled struct {
	// Name stands for the path and the version, and Bundle is the bundle's id.
	Name, Bundle string
	Offset, Size int64
	Header       storage.Header
}
