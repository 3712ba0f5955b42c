package overlaycapture

import (
	"errors"
	"fmt"
	"io"
)

// WriteWhole writes all the changes of an overlay as one OCI layer, from which another container can go on. Nothing may
// change the overlay meanwhile. It leaves out FIFOs, sockets and devices, and returns what else it had to leave out,
// such as the files that hold a secret.
func WriteWhole(w io.Writer, o Overlay, secrets []Secret, maxBytes int64) (skipped []Entry, err error) {
	found, err := o.scan(maxNames, maxBytes)
	if err != nil {
		return nil, err
	}
	defer found.close()
	if found.incomplete != "" {
		return nil, errors.New(found.incomplete)
	}
	p := placer{Filter: Filter{MaxBytes: maxBytes}, bytes: maxBytes, holes: maxHoles, inLayer: map[uint64]bool{}}
	finder := newSecretFinder(found.upper, secrets)
	var members []*change
	for _, c := range found.changes {
		switch {
		case c.Place == Skipped:
		case c.Change != Deleted && c.Type != File && c.Type != Dir && c.Type != Symlink:
			continue
		case !fitsLayer(c.Path):
			c.skip("its name would be taken for a deletion")
		default:
			p.placeMember(c, InLayer)
		}
		finder.checkName(c)
		if err := finder.checkContent(c); err != nil {
			return nil, err
		}
		if c.Place == Skipped {
			skipped = append(skipped, c.Entry)
		} else {
			members = append(members, c)
		}
	}
	if _, err := writeLayer(w, source{found.upper, o.xattrs(), o.UIDs}, members); err != nil {
		return nil, fmt.Errorf("cannot read the root file system: %w", err)
	}
	return skipped, nil
}
