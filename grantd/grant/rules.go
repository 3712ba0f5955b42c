package grant

import (
	"path"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

// Action is something that a run does. A rename or a link is Read and Write of the source, and Write (or Symlink)
// of the new name.
type Action string

// The actions on paths. They apply to directories as they do to files.
const (
	Read    Action = "read"    // read, stat or list
	Write   Action = "write"   // create or replace
	Change  Action = "change"  // change in part, set attributes or delete
	Symlink Action = "symlink" // create or replace with a symbolic link
)

// Visibility says whether a directory is shown.
type Visibility int

// The visibilities.
const (
	// Hidden: nothing below the directory can be readable, so there is no need to list it.
	Hidden Visibility = iota
	// Maybe: the directory is shown if it really holds something readable.
	Maybe
	// Visible: the directory is readable itself, or is or leads to a write prefix or the output area.
	Visible
)

// CaptureDir is the directory of the output area that holds each run's capture, under the run's id.
const CaptureDir = "rootfs"

// The groups of a grant's automaton.
const (
	allowed = iota
	denied
	writable
	protected
	protectedParent
	scratch
	reserved
	captured
	namedHistory
	namedHistoryShown
	bareHistory
	bareHistoryShown
)

// dirBudget bounds the search for something readable below a directory to some milliseconds.
const dirBudget = 2_000_000

var (
	reservedGroup = glob.Group{Patterns: []string{"**/" + Reserved}}
	// anyCapture matches, in whole keys, the capture of any run under any grant's output area.
	anyCapture = glob.Group{Patterns: []string{"**/" + CaptureDir + "/" + strings.Repeat("[0-9a-f]", 2*idBytes)}}

	readableQuery = &glob.Query{In: []int{allowed}, Out: []int{denied, reserved}}
	// These ask for something readable within hidden history.
	namedShownQuery = &glob.Query{In: []int{allowed, namedHistoryShown}, Out: readableQuery.Out}
	bareShownQuery  = &glob.Query{In: []int{allowed, bareHistoryShown}, Out: readableQuery.Out}
)

// Rules decides what a grant allows. It is safe for concurrent use.
type Rules struct {
	set     *glob.Set
	writes  bool
	outputs string
	// prefixes maps the patterns of the writable group to the rules that they stand for.
	prefixes map[string]Rule
	roots    []string
	// visibleDirs holds the roots and all directories above them.
	visibleDirs map[string]bool
	reach       reach

	workspace Workspace
	// seesCapture is nil unless it comes from WithCaptures.
	seesCapture func(run string) bool
}

// Rules compiles the grant's patterns.
func (c *Claims) Rules() (*Rules, error) {
	r := &Rules{writes: c.Mode.Writes(), outputs: c.Outputs, prefixes: map[string]Rule{}, visibleDirs: map[string]bool{}, workspace: c.Workspace}
	captures, err := c.captures()
	if err != nil {
		return nil, err
	}
	r.reach, err = c.reach()
	if err != nil {
		return nil, err
	}
	history := c.hiddenHistory()
	r.set, err = glob.Compile([]glob.Group{
		allowed:         {Patterns: c.Allow},
		denied:          {Patterns: c.Deny, AnyForm: true},
		writable:        {Patterns: c.writePatterns()},
		protected:       {Patterns: c.Protect, AnyForm: true},
		protectedParent: {Patterns: c.Protect, AnyForm: true, Parents: true},
		scratch:         {Patterns: c.Scratch},
		reserved:        reservedGroup,
		captured:        {Patterns: captures},

		namedHistory:      {Patterns: history.named.hides, AnyForm: true},
		namedHistoryShown: {Patterns: history.named.shows},
		bareHistory:       {Patterns: history.bare.hides},
		bareHistoryShown:  {Patterns: history.bare.shows},
	}...)
	if err != nil {
		return nil, err
	}
	for _, root := range c.writeRoots() {
		rule := Rule{WritePrefix, root}
		if root == c.Outputs {
			rule.Kind = OutputArea
		}
		r.prefixes[prefixPattern(root)] = rule
		if _, d := r.match(root); d.Allowed {
			r.roots = append(r.roots, root)
			for dir := root; dir != "."; dir = path.Dir(dir) {
				r.visibleDirs[dir] = true
			}
		}
	}
	return r, nil
}

// writeRoots returns the write prefixes and the output area, if the mode gives them any effect.
func (c *Claims) writeRoots() []string {
	if !c.Mode.Writes() {
		return nil
	}
	if c.Outputs == "" {
		return c.Write
	}
	return union(c.Write, c.Outputs)
}

func (c *Claims) writePatterns() []string { return prefixPatterns(c.writeRoots()) }

func prefixPatterns(prefixes []string) []string {
	patterns := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		patterns[i] = prefixPattern(prefix)
	}
	return patterns
}

func prefixPattern(prefix string) string {
	if prefix == Everything {
		return "**"
	}
	return glob.Escape(prefix)
}

// captures returns the patterns of the paths that only a capture writes. They are worked out from whole keys, so that
// a workspace that begins inside a capture does not reach it.
func (c *Claims) captures() ([]string, error) {
	patterns, err := anyCapture.Rebase(c.Workspace.Prefix)
	if c.Outputs != "" {
		patterns = append(patterns, c.capturePattern())
	}
	return patterns, err
}

func (c *Claims) capturePattern() string { return glob.Escape(c.Outputs) + "/" + CaptureDir }

// Check decides an action on a path; "" is the workspace's root. Set own if this run supplied every byte of that
// version of the file. A path that is not clean is refused. For an action that is not on a path, path is its target.
func (r *Rules) Check(a Action, path string, own bool) Decision {
	if !a.OnPath() {
		return r.reach.check(a, path)
	}
	m, d := r.match(path)
	if !d.Allowed {
		return d
	}
	switch a {
	case Read:
		return r.read(m, path, own)
	case Change:
		d = r.write(m)
		if d.Allowed {
			if read := r.read(m, path, own); !read.Allowed {
				return read
			}
		}
		return d
	default:
		d = r.write(m)
		if d.Allowed && a == Symlink && m.Has(protectedParent) {
			return refuse(ProtectedDir, r.set.Pattern(m, protectedParent))
		}
		return d
	}
}

// match applies the rules that hold for every action.
func (r *Rules) match(path string) (glob.Match, Decision) {
	if path != "" && CheckPath(path) != nil {
		return glob.Match{}, refuse(BadPath, "")
	}
	m := r.set.Match(path)
	switch {
	case m.Has(reserved):
		return m, refuse(ReservedName, "")
	case m.Has(denied):
		return m, refuse(DenyPattern, r.set.Pattern(m, denied))
	}
	return m, Decision{Allowed: true}
}

func (r *Rules) read(m glob.Match, path string, own bool) Decision {
	switch {
	case m.Has(allowed) && inHiddenHistory(m) && !own:
		return refuse(HiddenHistory, "")
	case m.Has(allowed):
		if refusal, hidden := r.hiddenCapture(m, path); hidden && !own {
			return refusal
		}
		return Decision{true, Rule{AllowPattern, r.set.Pattern(m, allowed)}}
	case own:
		return Decision{true, Rule{Kind: OwnWrite}}
	}
	return refuse(NotAllowed, "")
}

func inHiddenHistory(m glob.Match) bool { return readableBelow(m) != readableQuery }

// readableBelow returns the query for what may be readable below a directory with the match m.
func readableBelow(m glob.Match) *glob.Query {
	switch {
	case m.Has(namedHistory) && !m.Has(namedHistoryShown):
		return namedShownQuery
	case m.Has(bareHistory) && !m.Has(bareHistoryShown):
		return bareShownQuery
	}
	return readableQuery
}

func (r *Rules) write(m glob.Match) Decision {
	switch {
	case !r.writes:
		return refuse(ReadOnlyMode, "")
	case m.Has(protected):
		return refuse(ProtectPattern, r.set.Pattern(m, protected))
	case m.Has(captured):
		return refuse(CaptureArea, "")
	case !m.Has(writable):
		return refuse(NotWritable, "")
	}
	return Decision{true, r.prefixes[r.set.Pattern(m, writable)]}
}

// CheckCapture decides whether the capture of a run may write a path. It may write OUTPUTS/rootfs/RUN and below, and
// OUTPUTS/rootfs/.gitignore.
func (r *Rules) CheckCapture(run, path string) Decision {
	if r.outputs == "" {
		return refuse(NoOutputArea, "")
	}
	if d := r.Check(Write, r.outputs, false); !d.Allowed {
		return d
	}
	rest, ok := strings.CutPrefix(path, r.outputs+"/"+CaptureDir+"/")
	if owner, _, _ := strings.Cut(rest, "/"); !ok || owner != run && rest != ".gitignore" {
		return refuse(OtherCapture, "")
	}
	return r.CheckCaptured(path)
}

// CheckCaptured decides whether a file may be published by capture, given its path from the container's root, such
// as etc/x.pem. Deny and protect patterns apply to that path as they would in the workspace.
func (r *Rules) CheckCaptured(containerPath string) Decision {
	m, d := r.match(containerPath)
	switch {
	case !d.Allowed:
		return d
	case m.Has(protected):
		return refuse(ProtectPattern, r.set.Pattern(m, protected))
	}
	return Decision{true, Rule{Kind: CaptureArea}}
}

// Dir says whether a directory is shown. The root, "", always is.
func (r *Rules) Dir(path string) Visibility {
	if path == "" || r.visibleDirs[path] {
		return Visible
	}
	m, d := r.match(path)
	_, inHiddenCapture := r.hiddenCapture(m, path)
	switch {
	case !d.Allowed || inHiddenCapture:
		return Hidden
	case m.Has(allowed) && !inHiddenHistory(m):
		return Visible
	case r.write(m).Allowed || r.set.Possible(path, readableBelow(m), dirBudget):
		return Maybe
	}
	return Hidden
}

// AllowsBelow reports whether anything below a directory can be readable other than the run's own writes. If not, as
// in an output area that no allow pattern reaches, a lister need not ask the store.
func (r *Rules) AllowsBelow(dir string) bool {
	m, d := r.match(dir)
	return d.Allowed && r.set.Possible(dir, readableBelow(m), dirBudget)
}

// Scratch reports whether a path is writable but never published.
func (r *Rules) Scratch(path string) bool {
	m, d := r.match(path)
	return d.Allowed && m.Has(scratch) && r.write(m).Allowed
}

// WriteRoots returns the write prefixes and the output area, but not "/" nor any that is denied.
func (r *Rules) WriteRoots() []string { return slices.Clone(r.roots) }

// union returns list followed by those of more that it lacks. It does not change list.
func union(list []string, more ...string) []string {
	list = slices.Clip(list)
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
