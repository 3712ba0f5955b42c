package staging

import (
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

// Tx collects changes of names and attributes that take effect together or not at all.
type Tx struct {
	area  *Area
	metas map[*Inode]*meta
	slots []record
	// dirties counts the paths that were not yet waiting for a cut, and adds those that were not known at all.
	dirties, adds int
	// holes are those of local files that will now be published, as zeros.
	holes int64
}

// Update commits what build collects. build must not call the Area.
func (a *Area) Update(build func(*Tx)) error {
	a.mu.Lock()
	defer a.unlock()
	tx := Tx{area: a, metas: map[*Inode]*meta{}}
	build(&tx)
	if tx.dirties > 0 && len(a.changed)+tx.dirties > maxDirty || tx.adds > 0 && len(a.slots)+tx.adds > maxSlots || tx.holes > max(0, a.left()) {
		return unix.EDQUOT
	}
	records := make([]record, 0, len(tx.metas)+len(tx.slots))
	for in, m := range tx.metas {
		records = append(records, record{in: in, Meta: m})
	}
	return a.commit(append(records, tx.slots...))
}

func (tx *Tx) meta(in *Inode) *meta {
	if tx.metas[in] == nil {
		tx.metas[in] = new(in.meta)
	}
	return tx.metas[in]
}

// Attr returns the inode's attributes, for the caller to change. By itself that does not cause them to be published.
func (tx *Tx) Attr(in *Inode) *api.Attr { return &tx.meta(in).Attr }

// SetEmpty says whether a directory has no entry that will be stored.
func (tx *Tx) SetEmpty(in *Inode, empty bool) { tx.meta(in).Empty = empty }

// Unclosed marks a file that is created open for writing.
func (tx *Tx) Unclosed(in *Inode) { tx.meta(in).Unclosed = true }

// Bind makes path lead to in, or to nothing if in is nil.
func (tx *Tx) Bind(path string, in *Inode) { tx.bind(path, in, "") }

func (tx *Tx) bind(path string, in *Inode, hold string) {
	state := tx.area.stateOf(path)
	if !state.Dirty && !state.Local {
		tx.dirties++
	}
	if tx.area.slots[path] == nil {
		tx.adds++
	}
	if in != nil && in.local && !state.Local {
		tx.holes += in.stagedSize() - in.spooled()
	}
	state.Dirty, state.Rebound, state.Hold = true, true, hold
	tx.slots = append(tx.slots, record{in: in, Slot: &state})
}

// Publish puts the inode's paths into the next cut.
func (tx *Tx) Publish(in *Inode) { tx.slots = in.dirty(tx.slots) }

// Touch puts a tracked directory into the next cut that has a change to one of its entries.
func (tx *Tx) Touch(in *Inode) {
	for _, s := range in.slots {
		if !s.Touched && !s.Local {
			state := s.slotState
			state.Touched = true
			tx.slots = append(tx.slots, record{in: in, Slot: &state})
		}
	}
}
