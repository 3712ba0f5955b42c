package pull

import (
	"fmt"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
	"github.com/grantfs/grantfs/grantd/grant"
)

// checker judges rebuilt commits. Those show every effect on the real tree, such as a file that displaces a directory
// of hidden ones.
type checker struct {
	claims *grant.Claims
	rules  *grant.Rules
	base   trees
	// written gathers the last entry that any commit gives each path.
	written git.Tree
}

func (k checker) check(c git.Commit) error {
	for _, change := range c.Changes {
		if cause := k.refusal(change); cause != "" {
			subject, _, _ := strings.Cut(c.Message, "\n")
			return fmt.Errorf("the commit %.60q changes %q, which grant %s could not: %s", subject, change.Path, k.claims.ShortID(), cause)
		}
		if change.Exists() {
			k.written[change.Path] = change.Entry
		}
	}
	return nil
}

// refusal returns why a change is not allowed, or "".
func (k checker) refusal(c git.Change) string {
	committed, edited := k.base.filtered[c.Path], k.base.snapshot[c.Path]
	if k.base.head[c.Path] != committed {
		return "the run did not see that file"
	}
	// `git commit -a` takes the user's uncommitted edits too, wherever they are.
	if committed != edited && (c.Entry == edited || c.Entry == committed) {
		return ""
	}
	action := grant.Write
	if c.Mode == git.ModeSymlink {
		action = grant.Symlink
	}
	if d := k.rules.Check(action, c.Path, false); !d.Allowed {
		return d.Rule.String()
	}
	return ""
}
