package grant

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

// DefaultTTL is how long a root grant lasts if its scope does not say.
const DefaultTTL = Duration(time.Hour)

const (
	issuer = "grantd"
	// idBytes is the length of the ids of grants and runs, which are written in hex.
	idBytes = 10
	gitDir  = ".git"
)

// draft is the claims that are being built, and the notes for the person who asked for them.
type draft struct {
	*Claims
	notes []string
}

func (d *draft) note(format string, args ...any) {
	d.notes = append(d.notes, fmt.Sprintf(format, args...))
}

// Root returns the claims of a new grant with no parent. The notes say where it differs from what was typed.
func (s Scope) Root(w Workspace, user, agent string, now time.Time) (c *Claims, notes []string, err error) {
	s, err = s.explicit()
	if err != nil {
		return nil, nil, err
	}
	d := draft{Claims: defaults.clone()}
	d.Issuer, d.User, d.RootAgent, d.Workspace = issuer, user, agent, w
	d.Expires = cmp.Or(s.TTL, DefaultTTL).after(now)
	d.begin(s, agent, now)
	d.Allow = union(d.Allow, prefixPatterns(s.Write)...)
	if err := d.finish(s); err != nil {
		return nil, nil, err
	}
	return d.Claims, d.notes, nil
}

// Child returns the claims of a new grant delegated from parent, or an error that wraps ErrWider if s asks for more
// than parent has. The child reads, writes and reaches only what s names, keeps the parent's deny, protect and scratch
// patterns, and by default has the parent's fork, mode, output area, limits and expiry.
func (s Scope) Child(parent *Claims, agent string, now time.Time) (c *Claims, notes []string, err error) {
	s, err = s.explicit()
	if err != nil {
		return nil, nil, err
	}
	if err := parent.ValidAt(now); err != nil {
		return nil, nil, err
	}
	if len(parent.Chain) >= MaxDepth {
		return nil, nil, fmt.Errorf("grant %s is %d delegations deep, which is the limit: delegate from one of its ancestors", parent.ShortID(), MaxDepth)
	}
	d := draft{Claims: parent.clone()}
	d.Chain, d.MayAsk, d.Network = append(d.Chain, parent.ID), false, ""
	if s.TTL != 0 {
		d.Expires = s.TTL.after(now)
	}
	if !parent.Mode.Writes() && s.Mode != ReadOnly && (len(s.Write) > 0 || s.Outputs != "") {
		return nil, nil, wider("the child could write, but its parent is read-only")
	}
	d.begin(s, agent, now)
	if err := d.inherit(s, parent); err != nil {
		return nil, nil, err
	}
	if err := d.finish(s); err != nil {
		return nil, nil, err
	}
	if err := Within(d.Claims, parent); err != nil {
		return nil, nil, err
	}
	return d.Claims, d.notes, nil
}

// Widen returns c, with the same id, after a request for more: s may name paths to read and write, hosts, and a
// time from now for which to last. The caller checks the result against the grant's parent or ceiling.
func (c *Claims) Widen(s Scope, now time.Time) (widened *Claims, notes []string, err error) {
	s, err = s.explicit()
	if err != nil {
		return nil, nil, err
	}
	rest := s
	rest.Read, rest.Write, rest.Egress, rest.TTL = nil, nil, nil, 0
	if !rest.IsZero() {
		return nil, nil, errors.New("a grant can be widened only by --read, --write, --egress and --ttl: for the rest, mint a new one")
	}
	if len(s.Write) > 0 && !c.Mode.Writes() {
		return nil, nil, fmt.Errorf("grant %s is read-only, and cannot gain --write: mint a new one", c.ShortID())
	}
	d := draft{Claims: c.clone()}
	d.IssuedAt = now.Unix()
	d.Allow = union(d.Allow, slices.Concat(s.Read, prefixPatterns(s.Write))...)
	d.Write, d.Egress = union(d.Write, s.Write...), union(d.Egress, s.Egress...)
	if s.TTL != 0 {
		d.Expires = max(d.Expires, s.TTL.after(now))
		if d.Expires == c.Expires {
			d.note("grant %s already lasts until %s", c.ShortID(), formatTime(c.Expiry()))
		}
	}
	if err := d.widenHistory(c); err != nil {
		return nil, nil, err
	}
	rules, err := d.compile()
	if err != nil {
		return nil, nil, err
	}
	if refused := ineffective(s, rules); len(refused) > 0 {
		return nil, nil, errors.New(refused[0])
	}
	return d.Claims, d.notes, nil
}

// after returns the Unix time that is d, rounded up to a second, after now.
func (d Duration) after(now time.Time) int64 {
	return now.Unix() + int64((time.Duration(d)-1)/time.Second) + 1
}

// begin makes the draft a new grant and applies s, which is in explicit form.
func (d *draft) begin(s Scope, agent string, now time.Time) {
	var id [idBytes]byte
	_, _ = rand.Read(id[:]) // never fails
	d.Version, d.ID, d.Agent = Version, hex.EncodeToString(id[:]), agent
	d.IssuedAt, d.NotBefore = now.Unix(), max(d.NotBefore, now.Unix())
	if len(s.Models) == 0 {
		d.Budget, d.Rate = 0, 0
	}
	for _, l := range limits {
		l.fromScope(d.Claims, &s)
	}
	d.setReach(s)
	d.Fork = cmp.Or(s.Fork, d.Fork)
	if len(s.Models) == 0 && (s.Budget != 0 || s.Rate != 0) {
		d.note("--budget and --rate have no effect without --model")
	}
	d.Allow, d.Write, d.Outputs = s.Read, s.Write, cmp.Or(s.Outputs, d.Outputs)
	d.Deny = union(d.Deny, s.Deny...)
	d.Protect = union(d.Protect, s.Protect...)
	d.Scratch = union(d.Scratch, s.Scratch...)
	if !d.Mode.Writes() {
		if len(s.Write)+len(s.Scratch) > 0 || s.Outputs != "" {
			d.note("the grant is read-only, so nothing under --write, --scratch or --outputs is writable")
		}
		d.Write, d.Scratch, d.Outputs = nil, nil, ""
	}
}

// inherit keeps the child within its parent where only a default, not anything typed, would take it outside.
func (d *draft) inherit(s Scope, parent *Claims) error {
	if err := d.validate(); err != nil {
		return err
	}
	compare := newComparison()
	// The parent may write where it cannot read: in its output area.
	readable, whole := compare.narrow(prefixPatterns(s.Write), parent.Allow, d.Deny)
	d.Allow = union(d.Allow, readable...)
	if !whole {
		d.note("where it writes, the child reads only its own files and what its parent can")
	}
	if parent.Outputs != "" && parent.Outputs != d.Outputs {
		captures := []string{parent.capturePattern()}
		if compare.overlap(captures, d.writePatterns()) {
			d.Protect = union(d.Protect, captures...)
		}
	}
	return compare.err
}

// finish applies the rules that need the whole grant, and checks it.
func (d *draft) finish(s Scope) error {
	d.hideHistory()
	rules, err := d.compile()
	if err != nil {
		return err
	}
	if out := rules.Check(Write, d.Outputs, false); d.Outputs != "" && !out.Allowed {
		if s.Outputs != "" {
			return fmt.Errorf("the output area %s is not writable: %s", show(d.Outputs), out.Rule)
		}
		d.note("the grant has no output area, because %s is not writable: %s", show(d.Outputs), out.Rule)
		d.Outputs = ""
	}
	if d.Mode.Writes() {
		// This only catches a mistake, so patterns too complex to compare pass: Rules.Scratch checks each path.
		compare := newComparison()
		for _, pattern := range s.Scratch {
			if !compare.overlap([]string{pattern}, d.writePatterns(), slices.Concat(d.Deny, d.Protect)...) && compare.err == nil {
				return fmt.Errorf("--scratch %s matches nothing writable: add --write for its directory", shellQuote(pattern))
			}
		}
	} else {
		s.Write = nil
	}
	d.notes = append(d.notes, ineffective(s, rules)...)
	return nil
}

func (c *Claims) compile() (*Rules, error) {
	if err := c.validate(); err != nil {
		return nil, fmt.Errorf("cannot make this grant: %w", err)
	}
	return c.Rules()
}

// ineffective describes each path that s names literally and that the rules still refuse.
func ineffective(s Scope, rules *Rules) (notes []string) {
	for _, pattern := range s.Read {
		if path, ok := glob.Literal(pattern); ok {
			if d := rules.Check(Read, path, false); !d.Allowed {
				notes = append(notes, fmt.Sprintf("--read %s has no effect: %s", shellQuote(pattern), d.Rule))
			}
		}
	}
	for _, prefix := range s.Write {
		if d := rules.Check(Write, prefix, false); prefix != Everything && !d.Allowed {
			notes = append(notes, fmt.Sprintf("--write %s has no effect: %s", shellQuote(prefix), d.Rule))
		}
	}
	return notes
}
