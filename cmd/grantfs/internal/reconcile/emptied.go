package reconcile

import (
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/baseline"
	"github.com/grantfs/grantfs/grantd/api"
)

// manyMissing is how many files must be gone before a few that were written again under their old names no longer show
// that a side is still the same tree.
const manyMissing = 10

// emptied reports whether a side has lost the files that the baseline knows, as a whole and not one by one. Dot names
// at the top count only if there are no others, since `rm -rf *` leaves them.
func (pl *Plan) emptied(sideOf func(*Pair) *Side) bool {
	var plain, dotted []*Pair
	for _, p := range pl.Pairs {
		switch {
		case p.Base == nil || p.Base.Local.Mode&api.TypeMask == api.TypeDir || sideOf(p).Unknown:
		case strings.HasPrefix(p.Path, "."):
			dotted = append(dotted, p)
		default:
			plain = append(plain, p)
		}
	}
	known := plain
	if len(known) == 0 {
		known = dotted
	}
	missing := 0
	for _, p := range known {
		if sideOf(p).Entry == nil {
			missing++
		}
	}
	if missing == 0 || missing < min(len(known), manyMissing) {
		return false
	}
	// A file that is still there, or that was renamed, has its size and time.
	remembered := map[baseline.Stamp]bool{}
	for _, p := range known {
		was := p.Base.Remote
		if sideOf(p) == &p.Local {
			was = p.Base.Local
		}
		remembered[baseline.Stamp{Size: was.Size, Mtime: was.Mtime}] = true
	}
	for _, p := range pl.Pairs {
		counts := len(plain) == 0 || !strings.HasPrefix(p.Path, ".")
		if s := sideOf(p); counts && s.IsFile() && remembered[baseline.Stamp{Size: s.Entry.Size, Mtime: s.Entry.Mtime}] {
			return false
		}
	}
	return true
}

// forgetMissing drops the records of what the destination lacks, so that it is copied again.
func (pl *Plan) forgetMissing() {
	for _, p := range pl.Pairs {
		if p.To.Entry == nil && !p.To.Unknown && (p.Repository == nil || !p.Repository.atDestination) {
			p.Base = nil
		}
	}
}
