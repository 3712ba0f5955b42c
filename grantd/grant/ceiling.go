package grant

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

// Ceiling is the most that someone may mint. Its patterns match whole keys, bucket first, so that choosing another
// workspace prefix gains nothing. It is safe for concurrent use.
type Ceiling struct {
	scope Scope
	// limits holds the ceiling's mode and limits.
	limits Claims
}

// NewCeiling returns the ceiling that s describes. Read, Write, Deny and Protect are all globs, such as
// s3://team-*/shared; a deny or protect pattern with no slash applies anywhere. Whatever is writable is readable.
// A mode, time or limit that is not given is not bounded, but the right to ask, the open network and each host,
// secret, model, source, port and image must be given. A secret's name may end in *.
func NewCeiling(s Scope) (*Ceiling, error) {
	if s.Outputs != "" || len(s.Scratch) > 0 {
		return nil, errors.New("outputs and scratch have no meaning in a policy: list the output area under write")
	}
	if s.Fork != "" {
		return nil, errors.New("fork has no meaning in a policy: whoever may mint for a workspace may do so for its forks")
	}
	err := errors.Join(
		rewrite("read", &s.Read, keyPattern),
		rewrite("write", &s.Write, keyPattern),
		rewrite("deny", &s.Deny, floatingKeyPattern),
		rewrite("protect", &s.Protect, floatingKeyPattern),
		s.Mode.check(), s.explicitReach(allowWildcard(CheckSecretName)), checkPatternLimits(s.Read, s.Write, s.Deny, s.Protect))
	if err != nil {
		return nil, err
	}
	l := &Ceiling{scope: s, limits: unbounded}
	l.limits.setReach(s)
	if len(s.Write) == 0 {
		s.Mode = ReadOnly
	}
	for _, limit := range limits {
		limit.fromScope(&l.limits, &s)
	}
	return l, l.limits.checkLimits()
}

func keyPattern(typed string) (string, error) {
	if err := cmp.Or(checkTyped(typed), checkBrackets(typed)); err != nil {
		return "", err
	}
	pattern, ok := strings.CutPrefix(typed, scheme)
	if !ok {
		return "", fmt.Errorf("%.100q must name a bucket, as in s3://BUCKET/PATH or s3://*", typed)
	}
	pattern = tokenForm(strings.TrimRight(pattern, "/"))
	return pattern, glob.Check(pattern)
}

func floatingKeyPattern(typed string) (string, error) {
	if strings.HasPrefix(typed, "**/") || !strings.Contains(strings.TrimRight(typed, "/"), "/") {
		pattern, err := floatingPattern(typed)
		return "*/" + pattern, err // past the bucket's name
	}
	return keyPattern(typed)
}

// Default returns s with each mode, time and limit that it leaves out set to the usual default or to the ceiling's,
// whichever is less.
func (l *Ceiling) Default(s Scope) Scope {
	c := defaults
	if (len(s.Write) > 0 || s.Outputs != "") && !l.limits.Mode.Writes() {
		// A scope that names something to write is better refused than made read-only.
		s.Mode = cmp.Or(s.Mode, Direct)
	}
	if len(s.Models) == 0 {
		c.Budget, c.Rate = 0, 0
	}
	for _, limit := range limits {
		limit.lower(&c, &l.limits)
		limit.toScope(&c, &s)
	}
	s.TTL = cmp.Or(s.TTL, l.Longest(DefaultTTL))
	return s
}

// over returns the ceiling as it applies to a workspace at a moment.
func (l *Ceiling) over(w Workspace, now time.Time) bound {
	b := bound{Claims: l.limits.clone(), writes: w.rebase(l.scope.Write, false), inner: "the grant", outer: "the policy"}
	b.Allow = union(w.rebase(l.scope.Read, false), b.writes...)
	b.Deny, b.Protect = union(w.rebase(l.scope.Deny, true), l.deniedHistory(w)...), w.rebase(l.scope.Protect, true)
	b.Workspace = w
	if !namesHistory(w.Prefix) { // a workspace inside a git directory has no work tree, and deniedHistory covers it
		b.History = dirsAbove(b.Deny)
	}
	b.Expires = math.MaxInt64
	if l.scope.TTL != 0 {
		b.Expires = l.scope.TTL.after(now)
	}
	return b
}

// deniedHistory returns the patterns of the git directories in w that may hold what the ceiling denies, but not those
// that it names as readable. Only whoever wrote the deny pattern can waive it.
func (l *Ceiling) deniedHistory(w Workspace) []string {
	named := slices.DeleteFunc(slices.Concat(l.scope.Read, l.scope.Write), func(p string) bool { return path.Base(p) != gitDir })
	waived, compare := w.rebase(named, false), newComparison()
	return slices.DeleteFunc(w.rebase(history(l.scope.Deny), true), func(dir string) bool {
		return len(waived) > 0 && compare.beyond([]string{dir}, waived, nil) == "" && compare.err == nil
	})
}

// rebase returns checked patterns of whole keys as they apply within w.
func (w Workspace) rebase(patterns []string, anyForm bool) []string {
	rebased, _ := glob.Group{Patterns: patterns, AnyForm: anyForm}.Rebase(w.Bucket + "/" + w.Prefix) // fails only for bad syntax
	return rebased
}

// Admit returns nil if c, from now on, is within the ceiling. Its errors are those of Within. A grant must carry the
// ceiling's deny and protect patterns, which Impose adds.
func (l *Ceiling) Admit(c *Claims, now time.Time) error {
	b := l.over(c.Workspace, now)
	if len(b.Allow) == 0 || slices.Contains(b.Deny, "**") {
		return wider("the policy allows nothing in %s", show(c.Workspace.String()))
	}
	// A child of a grant that may only create is held to what that grant started. A root grant has no such ancestor.
	if action := (reach{sources: onExisting(c.Sources)}).excess(reach{sources: onExisting(b.Sources)}); action != "" {
		return wider("%s could %s, which %s cannot", b.inner, action, b.outer)
	}
	return b.admit(c)
}

// Longest returns ttl, or the longest that the ceiling lets a grant last if that is less.
func (l *Ceiling) Longest(ttl Duration) Duration { return min(ttl, cmp.Or(l.scope.TTL, ttl)) }

// Impose returns c with the ceiling's deny and protect patterns added.
func (l *Ceiling) Impose(c *Claims) (imposed *Claims, notes []string) {
	d := draft{Claims: c.clone()}
	d.impose(l.over(c.Workspace, time.Time{}))
	return d.Claims, d.notes
}

func (d *draft) impose(b bound) {
	if added := missing(b.Protect, d.Protect); len(added) > 0 {
		d.Protect = union(d.Protect, added...)
		d.note("the policy protects %s", enumerate(added))
	}
	if added := missing(b.Deny, d.Deny); len(added) > 0 {
		d.Deny = union(d.Deny, added...)
		d.note("the policy denies %s", enumerate(added))
		d.hideHistory()
	}
	d.History = union(d.History, b.History...)
}

// Fit returns c narrowed until the ceiling admits it, or an error that wraps ErrWider if it could then read and write
// nothing. Where a pattern and the ceiling overlap only in part, the result may have less than both allow.
func (l *Ceiling) Fit(c *Claims, now time.Time) (fitted *Claims, notes []string, err error) {
	b, d := l.over(c.Workspace, now), draft{Claims: c.clone()}
	d.impose(b)
	d.Expires, d.Expose = min(d.Expires, b.Expires), commonPorts(d.Expose, b.Expose)
	d.Egress = fitWeb(d.Egress, b.Claims)
	for _, limit := range limits {
		limit.lower(d.Claims, b.Claims)
	}
	if err := d.fitPaths(b); err != nil {
		return nil, nil, err
	}
	if len(d.Allow) == 0 && len(d.writeRoots()) == 0 {
		return nil, nil, wider("the policy allows none of this in %s", show(c.Workspace.String()))
	}
	if _, err := d.compile(); err != nil {
		return nil, nil, err
	}
	if err := l.Admit(d.Claims, now); err != nil {
		return nil, nil, err
	}
	return d.Claims, d.notes, nil
}

// fitWeb replaces the rule *, unless bound allows it, by bound's rules for hosts on the web's ports.
func fitWeb(egress []string, bound *Claims) []string {
	allowed, _ := bound.reach() // a ceiling's rules are valid
	web := reach{egress: []Host{{Name: "*"}}}
	if !slices.Contains(egress, "*") || web.excess(allowed) == "" {
		return egress
	}
	fitted := missing(egress, []string{"*"})
	for _, host := range allowed.egress {
		if host.Port == 0 || slices.Contains(webPorts, host.Port) {
			fitted = union(fitted, host.String())
		}
	}
	return fitted
}

func (d *draft) fitPaths(b bound) error {
	compare := newComparison()
	narrow := func(verb string, patterns, bound []string) []string {
		kept, whole := compare.narrow(patterns, bound, d.Deny)
		if !whole && len(kept) > 0 {
			d.note("the policy limits %s to %s", verb, enumerate(kept))
		}
		return kept
	}
	d.Allow = narrow("reading", d.Allow, b.Allow)
	var prefixes []string
	for _, pattern := range narrow("writing", prefixPatterns(d.Write), b.writes) {
		if pattern == "**" {
			prefixes = union(prefixes, Everything)
		} else if prefix, ok := glob.Literal(pattern); ok {
			prefixes = union(prefixes, prefix)
		}
	}
	d.Write = prefixes
	if d.Outputs != "" && compare.beyond([]string{prefixPattern(d.Outputs)}, b.writes, nil) != "" {
		d.Outputs = ""
	}
	if len(d.writeRoots()) == 0 {
		d.Mode, d.Write, d.Scratch, d.Outputs = ReadOnly, nil, nil, ""
	}
	return compare.err
}
