package staging

import (
	"maps"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
)

// Every cut is a state that a disk could have been in after a power cut at that moment: it has all names and all whole
// files as they stand, and each file that is not whole as of its last fsync.

// Kind says which files count as whole.
type Kind int

// The kinds of cut.
const (
	// Whole counts open files too. It serves sync and a normal exit.
	Whole Kind = iota
	// Timed does not count a file that is open, and has been written since its last fsync.
	Timed
	// Stopped is Timed after the writers have been killed. It also counts a file whose close had begun, since the kernel
	// may never have sent the rest.
	Stopped
)

// These are the reasons for which the node asks that a change be held.
const (
	holdOpen      = "it was still open for writing when the run stopped"
	holdUnsynced  = "it was not fsynced before the node went down"
	holdTogether  = "not all of the run's changes are whole, and the others cannot be published without them"
	holdPowerCut  = "incomplete: it was not fsynced before the node went down, and its bytes did not all survive"
	holdWriteBack = "incomplete: what was written through a mapping could not be staged"
)

// version says what a cut takes of a file.
type version int

const (
	current version = iota
	// lastSynced is the checkpoint, and original the stored version that the file began as.
	lastSynced
	original
	// empty stands for a new file whose name has been fsynced, and none of its bytes.
	empty
	leftOut
)

// cutRecord names the paths that a cut takes. Their state at that point of the journal is its content.
type cutRecord struct {
	ID    string
	Paths []string
	Holds map[string]string
	// Earlier has the paths of which it takes an earlier version than the current one. They remain for a later cut.
	Earlier map[string]version
}

// planner chooses what a cut takes. It changes nothing.
type planner struct{ area *Area }

func (a *Area) planner() planner { return planner{a} }

// holdReason returns why a file does not count as whole, or "" if it does.
func (pl planner) holdReason(in *Inode, kind Kind) string {
	switch {
	case in == nil || in.Type() != api.TypeFile || in.Synced:
		return ""
	case in.Damaged:
		return pl.damageReason()
	case kind != Whole && in.Unclosed && (kind != Stopped || !in.Closing):
		return holdOpen
	case pl.area.uncertainty.damaged && in.staged():
		// One lost file makes all such files suspect: a reference may have survived, and not the object that it names.
		return holdUnsynced
	}
	return ""
}

func (pl planner) damageReason() string {
	if pl.area.uncertainty.rebooted {
		return holdPowerCut
	}
	return holdWriteBack
}

// fallback returns what a cut takes in place of a file that is not whole.
func (pl planner) fallback(s *slot) version {
	in := s.inode
	source := pl.area.slots[in.origin.Path]
	switch {
	case in.checkpoint != nil:
		return lastSynced
	case !s.Rebound: // the bucket already has what a disk would be sure to have
		return leftOut
	case in.origin.Version != "" && (in.needsOrigin() || source != nil && source.Base == in.origin.Version):
		return original
	case s.Fsynced:
		return empty
	}
	return leftOut
}

// choose returns the cut that leaves the bucket consistent. It has no paths if it would change nothing.
func (pl planner) choose(kind Kind) cutRecord {
	r := cutRecord{ID: api.NewID(), Paths: make([]string, 0, len(pl.area.changed)), Earlier: map[string]version{}}
	var dirty, partial, removes bool
	for p, s := range pl.area.changed {
		v := current
		if s.Dirty && pl.holdReason(s.inode, kind) != "" {
			v, partial = pl.fallback(s), true
		}
		if v == leftOut {
			continue
		}
		if v != current {
			r.Earlier[p] = v
		}
		r.Paths = append(r.Paths, p)
		dirty = dirty || s.Dirty
		removes = removes || s.removesFile() || v == empty && s.hasFile()
	}
	if !dirty {
		return cutRecord{}
	}
	slices.Sort(r.Paths)
	// A deletion is not published beside damage, because the damaged file may have been meant to replace what is deleted.
	if d := pl.area.uncertainty; d.outdated || d.noCheckpoints && partial || d.damaged && (removes || pl.area.totals.Held+pl.area.totals.Lost > 0) {
		r.holdAll()
	}
	return r
}

// holdAll leaves the bucket as the last cut did, which is consistent whatever else is unknown.
func (r *cutRecord) holdAll() {
	r.Paths = slices.DeleteFunc(r.Paths, func(p string) bool { return r.Earlier[p] > lastSynced })
	maps.DeleteFunc(r.Earlier, func(_ string, v version) bool { return v > lastSynced })
	r.Holds = make(map[string]string, len(r.Paths))
	for _, p := range r.Paths {
		r.Holds[p] = holdTogether
	}
}

// chooseRest returns the cut that holds, as they stand, the files that are not whole.
func (pl planner) chooseRest(kind Kind) cutRecord {
	r := cutRecord{ID: api.NewID(), Holds: map[string]string{}}
	for p, s := range pl.area.changed {
		reason := pl.holdReason(s.inode, kind)
		// What a power cut has left of a file must not take the place of a whole version that is held.
		if s.Dirty && reason != "" && (reason != holdPowerCut || !s.HeldPut) {
			r.Holds[p] = reason
		}
	}
	r.Paths = slices.Sorted(maps.Keys(r.Holds))
	return r
}

func (s *slot) isDir() bool { return s.inode != nil && s.inode.Type() == api.TypeDir }

func (s *slot) isFile() bool { return s.inode != nil && storable(s.inode) && !s.isDir() }

// hasFile reports whether the bucket has a file for the path, published or held.
func (s *slot) hasFile() bool { return s.Base != "" || s.HeldPut }

func (s *slot) removesFile() bool { return s.Dirty && !s.isFile() && s.hasFile() }

func (s *slot) removesDir() bool { return s.Dirty && !s.isDir() && s.WasDir }

// NewlyStaged returns the paths that wait for a cut and that it has not returned since the last one.
func (a *Area) NewlyStaged() []string {
	a.mu.Lock()
	defer a.unlock()
	var paths []string
	for p, s := range a.changed {
		if !s.reported && (s.isFile() || s.removesFile()) {
			paths, s.reported = append(paths, p), true
		}
	}
	return paths
}
