package grant

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Version is the format of the claims that this package writes and reads.
const Version = 1

// The limits of a grant. One pattern may have glob.MaxLength bytes.
const (
	// MaxTokenSize is the most bytes in a token.
	MaxTokenSize = 64 << 10
	// MaxPatterns is the most patterns and prefixes in a grant, and MaxPatternBytes their greatest total length.
	MaxPatterns     = 1000
	MaxPatternBytes = 24 << 10
	// MaxDepth is the most ancestors that a grant may have.
	MaxDepth = 16
	// MaxName is the most bytes in the name of a user or an agent.
	MaxName = 512
)

// Everything is the write prefix that stands for the whole workspace.
const Everything = "/"

// Mode says what becomes of a run's writes.
type Mode string

// The modes, from least authority to most. The empty mode grants no writes.
const (
	ReadOnly Mode = "read-only"
	Review   Mode = "review"
	Direct   Mode = "direct"
)

func (m Mode) rank() int { return max(0, slices.Index([]Mode{ReadOnly, Review, Direct}, m)) }

// Writes reports whether the mode allows any change.
func (m Mode) Writes() bool { return m.rank() > 0 }

// UnmarshalText implements encoding.TextUnmarshaler, and refuses an unknown mode.
func (m *Mode) UnmarshalText(text []byte) error {
	*m = Mode(text)
	return m.check()
}

func (m Mode) check() error {
	if m != "" && m != ReadOnly && !m.Writes() {
		return fmt.Errorf("%.40q is not a mode: choose read-only, review or direct", m)
	}
	return nil
}

// Claims is the payload of a grant. An absent or empty claim grants nothing.
type Claims struct {
	Version   int       `json:"ver"`
	Issuer    string    `json:"iss"`
	User      string    `json:"sub"`
	Agent     string    `json:"aud"`
	ID        string    `json:"jti"`
	IssuedAt  int64     `json:"iat"`
	NotBefore int64     `json:"nbf"`
	Expires   int64     `json:"exp"`
	Workspace Workspace `json:"workspace"`
	// Chain holds the ids of the grant's ancestors, root first.
	Chain []string `json:"chain,omitempty"`
	// RootAgent is the agent of the root grant, or empty if User has no right to that agent's secrets. With User it fixes
	// whose secrets a run gets and who pays for its models, so that delegating to another agent gains nothing.
	RootAgent string `json:"root_agent,omitempty"`

	// Fork, if set, names the fork in which the grant reads and writes. ForkIDs ties the grant to that very fork, whatever
	// gets its name later.
	Fork    string  `json:"fork,omitempty"`
	ForkIDs Lineage `json:"fork_ids,omitempty"`

	Mode  Mode     `json:"mode,omitempty"`
	Allow []string `json:"allow_patterns,omitempty"`
	Deny  []string `json:"deny_patterns,omitempty"`
	// History holds patterns of the directories whose repositories' history is hidden; "." is the root. With any, so is
	// that of every bare repository.
	History []string `json:"hidden_history,omitempty"`
	Protect []string `json:"protect_patterns,omitempty"`
	Scratch []string `json:"scratch_patterns,omitempty"`
	// Write and Outputs are paths with no slash at either end; "/" is the whole workspace.
	Write   []string `json:"write_prefixes,omitempty"`
	Outputs string   `json:"outputs_prefix,omitempty"`

	Memory  int64   `json:"memory_bytes,omitempty"`
	CPUs    float64 `json:"cpus,omitempty"`
	Pids    int64   `json:"pids,omitempty"`
	Disk    int64   `json:"disk_bytes,omitempty"`
	Capture bool    `json:"capture,omitempty"`
	MayAsk  bool    `json:"may_ask,omitempty"`

	// Egress holds rules of the form NAME[:PORT]. NAME may be * or start with "*."; no port means 80 and 443.
	// A rule METHODS URL, and NAME METHODS PATH in Secrets, allows only those requests.
	Egress  []string `json:"egress,omitempty"`
	Network Network  `json:"network,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
	// Models holds names, or the start of several followed by *.
	Models []string `json:"models,omitempty"`
	// Budget is what the grant and its descendants together may spend on models, and Rate their calls in a minute.
	Budget  Money    `json:"budget_usd,omitempty"`
	Rate    int64    `json:"calls_per_minute,omitempty"`
	Sources []Source `json:"sources,omitempty"`

	// Expose holds the ports, or ranges FIRST-LAST, on a sandbox's loopback to which its owner may connect.
	Expose []string `json:"expose,omitempty"`
	// Images names those that a sandbox may spawn besides its own, and that the grant's holder may start.
	Images []string `json:"images,omitempty"`

	// Isolation is a restriction: a child keeps it, and a policy can require it.
	Isolation Isolation `json:"isolation,omitempty"`
}

// Expiry returns the moment at which the grant runs out.
func (c *Claims) Expiry() time.Time { return time.Unix(c.Expires, 0) }

// ShortID returns enough of the grant's id to name it in a message.
func (c *Claims) ShortID() string { return c.ID[:min(len(c.ID), 8)] }

// validate checks all that is cheap to check. The syntax of patterns is left to Rules.
func (c *Claims) validate() error {
	switch {
	case c.Version != Version:
		return fmt.Errorf("its format is version %d, and this grantfs reads version %d", c.Version, Version)
	case c.Expires <= 0:
		return errors.New("it has no expiry")
	case c.Workspace.Bucket == "":
		return errors.New("it names no workspace")
	case len(c.Chain) > MaxDepth:
		return fmt.Errorf("it has %d ancestors, and the limit is %d", len(c.Chain), MaxDepth)
	}
	return errors.Join(checkName("id", c.ID), checkName("user", c.User), checkName("agent", c.Agent),
		c.Mode.check(), c.Isolation.check(), c.checkFork(), c.checkLimits(), c.checkReach(),
		checkPatternLimits(c.Allow, c.Deny, c.Protect, c.Scratch, c.Write), checkPatternLimits(c.History))
}

func (c *Claims) checkLimits() error {
	if c.Memory < 0 || c.Pids < 0 || c.Disk < 0 || c.Budget < 0 || c.Rate < 0 || c.CPUs < 0 || math.IsNaN(c.CPUs) || math.IsInf(c.CPUs, 0) {
		return errors.New("memory, cpus, pids, disk, budget and rate must be positive numbers")
	}
	return nil
}

func checkName(what, name string) error {
	if name == "" || len(name) > MaxName || !isText(name) {
		return fmt.Errorf("the %s %.40q must be 1 to %d bytes of printable text", what, name, MaxName)
	}
	return nil
}

func isText(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

func checkPatternLimits(lists ...[]string) error {
	count, size := 0, 0
	for _, list := range lists {
		count += len(list)
		for _, pattern := range list {
			size += len(pattern)
		}
	}
	if count > MaxPatterns || size > MaxPatternBytes {
		return fmt.Errorf("%d patterns and prefixes of %d bytes in all are past the limit of %d and %d bytes: name directories, not each file",
			count, size, MaxPatterns, MaxPatternBytes)
	}
	return nil
}

// clone returns a copy of c that shares no memory with it.
func (c *Claims) clone() *Claims {
	d := *c
	for _, list := range []*[]string{&d.Chain, &d.Allow, &d.Deny, &d.History, &d.Protect, &d.Scratch, &d.Write, &d.Egress, &d.Secrets, &d.Models, &d.Expose, &d.Images} {
		*list = slices.Clone(*list)
	}
	d.Sources, d.ForkIDs = slices.Clone(d.Sources), slices.Clone(d.ForkIDs)
	return &d
}
