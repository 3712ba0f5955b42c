package grant

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	forkName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,63}$`)
	forkID   = regexp.MustCompile(`^[0-9a-f]{20}$`)
)

// CheckForkName refuses a name that could not also be that of a git branch.
func CheckForkName(name string) error {
	if !forkName.MatchString(name) || strings.Contains(name, "..") || strings.HasSuffix(name, ".") || strings.HasSuffix(name, ".lock") {
		return fmt.Errorf(`%.80q cannot name a fork: use up to 64 letters, digits and _, with - or single dots between them, and no ".lock" at the end`, name)
	}
	return nil
}

// Lineage is the id of a fork, after those of the forks that it was made from. It is empty for the workspace itself.
type Lineage []string

// ID returns the id of the fork itself, or "".
func (l Lineage) ID() string {
	if len(l) == 0 {
		return ""
	}
	return l[len(l)-1]
}

// Extends reports whether l is other, or was made from it.
func (l Lineage) Extends(other Lineage) bool {
	return len(l) >= len(other) && slices.Equal(l[:len(other)], other)
}

func (c *Claims) checkFork() error {
	if len(c.ForkIDs) > MaxDepth || slices.ContainsFunc(c.ForkIDs, func(id string) bool { return !forkID.MatchString(id) }) {
		return fmt.Errorf("a fork has up to %d ids, of 20 hex digits each", MaxDepth)
	}
	if c.Fork != "" {
		return CheckForkName(c.Fork)
	}
	if len(c.ForkIDs) > 0 {
		return errors.New("its fork has no name")
	}
	return nil
}
