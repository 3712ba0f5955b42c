package overlaycapture

import (
	"fmt"
	"path"
	"strings"
)

// maxHoles bounds the zeros that sparse files may add to one capture.
const maxHoles = 256 << 20

const credentialReason = "well-known credential files are never stored"

// placer decides where each change goes.
type placer struct {
	Filter
	// bytes and holes are what remains of each budget.
	bytes, holes int64
	// inLayer holds the files with several names whose content a layer already has.
	inLayer map[uint64]bool
}

func place(changes []*change, f Filter, homes homes) {
	// A file with several names is treated as the most restricted of them.
	restricted := map[uint64]*change{}
	inClone := clones(changes)
	for _, c := range changes {
		c.top = homes.privateTop(c)
		c.restrict(f, inClone)
		if c.inode != 0 && (c.Reason == credentialReason || c.Place == Held && restricted[c.inode] == nil) {
			restricted[c.inode] = c
		}
	}
	p := placer{Filter: f, bytes: f.MaxBytes, holes: maxHoles, inLayer: map[uint64]bool{}}
	for _, c := range changes {
		if other := restricted[c.inode]; other != nil && c.Place != Skipped && other.Place != c.Place && (c.top == nil || other.Place == Skipped) {
			c.Place, c.Reason = other.Place, "is another name of "+other.Path+": "+other.Reason
		}
		p.place(c)
	}
}

// clones returns a test for lying in a git repository that has changed: beside a .git, or in a bare NAME.git.
func clones(changes []*change) func(*change) bool {
	// The nil key is the root directory.
	tops := map[*change]bool{}
	for _, c := range changes {
		for ; c != nil && c.Change != Deleted; c = c.parent {
			if path.Base(c.Path) == ".git" {
				tops[c.parent] = true
			} else if c.Type == Dir && strings.HasSuffix(c.Path, ".git") {
				tops[c] = true
			}
		}
	}
	return func(c *change) bool {
		for c != nil && !tops[c] {
			c = c.parent
		}
		return tops[c]
	}
}

// restrict xattrs a change whose content must not be published.
func (c *change) restrict(f Filter, inClone func(*change) bool) {
	switch {
	case c.Place == Skipped || c.Change == Deleted || c.Type == Dir:
	case credentials.has(c.Path):
		c.skip(credentialReason)
	case c.top != nil:
	case c.Type == File && namedLikeSecret(c.Path) && !packages.has(c.Path):
		c.skip(credentialReason)
	case f.HoldClones != "" && inClone(c):
		c.Place, c.Reason = Held, f.HoldClones
	default:
		if reason := f.Hold(c.Path); reason != "" {
			c.Place, c.Reason = Held, reason
		}
	}
}

func (p *placer) place(c *change) {
	switch {
	case c.Place == Skipped:
	case c.Change != Deleted && c.Type != File && c.Type != Dir && c.Type != Symlink:
		c.skip(fmt.Sprintf("a %s has no content to store", c.Type))
	case c.top != nil && !fitsLayer(c.Path):
		c.skip("its name would be taken for a deletion")
	case c.top != nil:
		p.placeMember(c, Private)
	case c.Place != Held && packages.has(c.Path) && fitsLayer(c.Path):
		p.placeMember(c, InLayer)
	case c.Change == Deleted || c.Type == Dir:
		c.Place = InManifest
	case c.Place != Held && c.Type == Symlink:
		c.Place, c.Reason = InManifest, "a link is recorded, not followed or stored"
	default:
		p.placeOutput(c)
	}
}

// fitsLayer keeps out names that whoever unpacks a layer would take for whiteouts.
func fitsLayer(p string) bool { return !strings.Contains("/"+p, "/"+whiteoutPrefix) }

func (p *placer) placeMember(c *change, layer Place) {
	c.Place = layer
	if !p.inLayer[c.inode] && p.spend(c) && c.inode != 0 {
		p.inLayer[c.inode] = true
	}
}

func (p *placer) placeOutput(c *change) {
	hold, err := p.Output(c.output())
	if err != nil {
		c.skip(err.Error())
		return
	}
	if !p.spend(c) || c.Place == Held {
		return
	}
	c.Place = InFiles
	if hold != "" {
		c.Place, c.Reason = Held, hold
	}
}

// spend takes a file from the budgets, or skips it.
func (p *placer) spend(c *change) bool {
	switch {
	case c.holes > p.holes:
		c.skip(fmt.Sprintf("is sparse, and a capture stores at most %d MiB of holes", maxHoles>>20))
	case c.Size > p.bytes:
		c.skip(fmt.Sprintf("does not fit: this capture stores at most %d bytes", p.MaxBytes))
	default:
		p.bytes, p.holes = p.bytes-c.Size, p.holes-c.holes
		return true
	}
	return false
}

func (c *change) output() string { return FilesDir + "/" + c.Path }
