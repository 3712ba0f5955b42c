package grant

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// ErrWider is wrapped by each error that says that a grant has more than its parent or its ceiling.
var ErrWider = errors.New("the grant is wider than it may be")

type widerError string

func (e widerError) Error() string { return string(e) }
func (widerError) Unwrap() error   { return ErrWider }

func wider(format string, args ...any) error { return widerError(fmt.Sprintf(format, args...)) }

// bound is the most that a grant may have: a parent, or a ceiling as it applies to one workspace.
type bound struct {
	*Claims
	// writes holds the patterns of what is writable, and captures those of the part of it that only a capture may write.
	writes, captures []string
	// inner and outer name the grant and the bound in messages.
	inner, outer string
}

// Within returns nil if child allows nothing that parent does not. Otherwise the error wraps ErrWider and gives proof,
// such as a path that only the child could read. Patterns too complex to compare give glob.ErrTooComplex.
func Within(child, parent *Claims) error {
	if child.Workspace != parent.Workspace {
		return wider("the child is for %s, but its parent is for %s", show(child.Workspace.String()), show(parent.Workspace.String()))
	}
	if child.User != parent.User || child.RootAgent != parent.RootAgent {
		return wider("the child has another user or root agent than its parent, and so other secrets and another payer")
	}
	if !child.ForkIDs.Extends(parent.ForkIDs) {
		return wider("the child is neither in its parent's fork, %s, nor in a fork of that", show(parent.Fork))
	}
	b := bound{Claims: parent, writes: parent.writePatterns(), inner: "the child", outer: "its parent"}
	if parent.Outputs != "" {
		b.captures = []string{parent.capturePattern()}
	}
	return b.admit(child)
}

func (b bound) admit(c *Claims) error {
	if c.Expires > b.Expires {
		return wider("%s would last until %s, but %s allows only until %s", b.inner, formatTime(c.Expiry()), b.outer, formatTime(b.Expiry()))
	}
	if c.NotBefore < b.NotBefore {
		return wider("%s would start before %s", b.inner, b.outer)
	}
	if err := b.admitReach(c); err != nil {
		return err
	}
	for _, l := range limits {
		if has, most, exceeds := l.excess(c, b.Claims); exceeds {
			return wider("%s would have %s, but %s has %s", b.inner, has, b.outer, most)
		}
	}
	compare := newComparison()
	if err := b.admitPaths(c, compare); compare.err == nil {
		return err
	}
	return compare.err
}

func (b bound) admitReach(c *Claims) error {
	has, innerErr := c.reach()
	most, outerErr := b.reach()
	if err := errors.Join(innerErr, outerErr); err != nil {
		return err
	}
	request, err := has.excessRequest(most)
	if err != nil {
		return err
	}
	if action := cmp.Or(has.excess(most), request); action != "" {
		return wider("%s could %s, which %s cannot", b.inner, action, b.outer)
	}
	return nil
}

func (b bound) admitPaths(c *Claims, compare *comparison) error {
	captures, err := c.captures()
	if err != nil {
		return err
	}
	writes, unwritable := c.writePatterns(), slices.Concat(c.Deny, c.Protect, captures)
	deny, protect := missing(b.Deny, c.Deny), missing(b.Protect, c.Protect)
	could := func(verb, path string) error {
		return wider("%s could %s %s, which %s cannot", b.inner, verb, show(path), b.outer)
	}
	if path := compare.beyond(writes, b.writes, unwritable); path != "" {
		return could("write", path)
	}
	if path := compare.find(unwritable, writes, slices.Concat(deny, protect, missing(b.captures, unwritable))); path != "" {
		return could("write", path)
	}
	hidden := c.hiddenHistory()
	if path := compare.beyond(c.Allow, b.Allow, c.Deny); path != "" {
		if len(c.History) > 0 {
			path = compare.findShown(hidden, slices.Concat(b.Allow, c.Deny), missing(c.Allow, b.Allow))
		}
		if path != "" {
			return could("read", path)
		}
	}
	if path := compare.find(c.Deny, c.Allow, deny); path != "" {
		return could("read", path)
	}
	if path := compare.historyBeyond(c.Allow, c.Deny, hidden, b.hiddenHistory()); path != "" {
		return could("read", path)
	}
	// These patterns also govern other Unicode forms, symlinks and capture, so one that the searches above found no
	// use for must still be kept.
	switch scratch, history := missing(b.Scratch, c.Scratch), missing(b.History, c.History); {
	case len(deny) > 0:
		return wider("%s lacks the deny pattern %s, which %s has", b.inner, show(deny[0]), b.outer)
	case len(history) > 0:
		return wider("%s does not hide the history in %s, as %s does: mint a new grant", b.inner, show(history[0]), b.outer)
	case len(protect) > 0:
		return wider("%s lacks the protect pattern %s, which %s has", b.inner, show(protect[0]), b.outer)
	case len(scratch) > 0 && c.Mode.Writes():
		return wider("%s lacks the scratch pattern %s, which %s has", b.inner, show(scratch[0]), b.outer)
	}
	return nil
}

// missing returns those of wanted that list lacks.
func missing(wanted, list []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(item string) bool { return slices.Contains(list, item) })
}
