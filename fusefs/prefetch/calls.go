package prefetch

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// extraWait is how long it is worth waiting for a call that may bring a directory without having named it. A call that
// takes longer is scanning large subtrees, and listing the directory alone is then quicker.
const extraWait = 250 * time.Millisecond

// Call is a request to grantd that is under way.
type Call struct {
	api.ListRequest
	Began time.Time
}

// Names reports whether the call is sure to list a directory, or else to find it large for the first time.
func (c *Call) Names(d Dir) bool {
	return slices.Contains(c.Dirs, d.Path) || !d.Large && slices.Contains(c.Likely, d.Path)
}

// mayBring reports whether the call lists far enough ahead to reach a directory.
func (c *Call) mayBring(d Dir) bool {
	contains := func(top string) bool {
		rest, below := strings.CutPrefix(d.Path, top)
		return below && (top == "" || rest == "" || rest[0] == '/')
	}
	switch {
	case d.Large:
		return false
	case c.Ahead == firstAhead: // this reaches only one level down
		return d.Path == path.Join(c.Likely[0], path.Base(d.Path))
	case c.Ahead >= minAhead:
		return slices.ContainsFunc(c.Dirs, contains) || slices.ContainsFunc(c.Likely, contains) || slices.ContainsFunc(c.Near, contains)
	}
	return false
}

// Begin records a call, so that nothing is planned that it will bring. One for single names has an empty request.
func (l *Lister[N]) Begin(req api.ListRequest) *Call {
	call := &Call{ListRequest: req, Began: l.now()}
	l.calls = append(l.calls, call)
	return call
}

// End records that a call has succeeded or failed.
func (l *Lister[N]) End(call *Call) {
	l.calls = slices.DeleteFunc(l.calls, func(c *Call) bool { return c == call })
}

// comingSoon reports whether a call names a directory, or is likely to bring it shortly.
func (l *Lister[N]) comingSoon(d Dir) bool {
	return slices.ContainsFunc(l.calls, func(c *Call) bool {
		return c.Names(d) || l.now().Sub(c.Began) < extraWait && c.mayBring(d)
	})
}

// mayCome reports whether a call may bring a directory by listing ahead, however late.
func (l *Lister[N]) mayCome(d Dir) bool {
	return slices.ContainsFunc(l.calls, func(c *Call) bool { return c.mayBring(d) })
}

// unrequested reports whether a directory needs a listing that no call is likely to bring.
func (l *Lister[N]) unrequested(dir N) bool {
	d := l.tree.Dir(dir)
	return !d.Large && l.tree.NeedsListing(dir) && !l.comingSoon(d) && !l.mayCome(d)
}
