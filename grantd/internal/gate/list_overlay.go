package gate

import (
	"github.com/grantfs/grantfs/grantd/api"
)

// overlay is a viewed run's held changes, arranged for listing. The zero value changes nothing.
type overlay struct {
	changes map[string]api.HeldChange
	// files and dirs are, for each directory, what the changes add to it.
	files map[string][]api.Entry
	dirs  map[string][]string
	made  map[string]bool
}

func newOverlay(changes []api.HeldChange) overlay {
	o := overlay{
		changes: make(map[string]api.HeldChange, len(changes)),
		files:   map[string][]api.Entry{}, dirs: map[string][]string{}, made: map[string]bool{},
	}
	for _, c := range changes {
		o.changes[c.Path] = c
		switch c.Op {
		case api.OpPut:
			o.files[parentOf(c.Path)] = append(o.files[parentOf(c.Path)], c.Entry)
			o.makeDir(parentOf(c.Path))
		case api.OpMkdir:
			o.makeDir(c.Path)
		case api.OpDelete, api.OpRmdir:
		}
	}
	return o
}

func (o overlay) makeDir(dir string) {
	for ; dir != "" && !o.made[dir]; dir = parentOf(dir) {
		o.made[dir] = true
		o.dirs[parentOf(dir)] = append(o.dirs[parentOf(dir)], dir)
	}
}

// hasDir reports whether dir exists whatever the bucket holds.
func (o overlay) hasDir(dir string) bool { return o.made[dir] }

// removesDir reports whether dir was removed, or gave way to a file.
func (o overlay) removesDir(dir string) bool {
	op := o.changes[dir].Op
	return op == api.OpRmdir || op == api.OpPut
}

// hidesFile reports whether the bucket's file at path was replaced or deleted.
func (o overlay) hidesFile(path string) bool {
	_, changed := o.changes[path]
	return changed
}

// entry returns the file, link or directory that a change puts at path.
func (o overlay) entry(path string, op api.Op) (api.Entry, bool) {
	c := o.changes[path]
	return c.Entry, c.Op == op
}
