package agents

import (
	"fmt"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
)

// maxListed keeps a large grant from filling the model's context.
const maxListed = 20

// instructions tell a model what its grant allows. They have no id, time or mode, so that a replay sends the same request.
func instructions(c *grant.Claims) string {
	var text strings.Builder
	text.WriteString("# You are in a grantfs sandbox\n\nA grant decides what you can do here. Paths are below /workspace.\n\n")
	list := func(what string, items []string) {
		if len(items) > maxListed {
			items = append(items[:maxListed:maxListed], "…")
		}
		if len(items) > 0 {
			fmt.Fprintf(&text, "- %s: %q\n", what, items)
		}
	}
	writable := slices.Clone(c.Write)
	if c.Outputs != "" {
		writable = append(writable, c.Outputs)
	}
	for i, prefix := range writable {
		writable[i] = grant.TypedPath(prefix)
	}
	list("You can read", c.Allow)
	list("You can write", writable)
	list("These are hidden", c.Deny)
	list("You cannot change", c.Protect)
	list("What you put here is not kept", c.Scratch)
	list("The hosts that you can reach", c.Egress)
	if len(c.Egress) == 0 && c.Network != grant.OpenNetwork {
		text.WriteString("- You have no network.\n")
	}
	text.WriteString("\nA refusal is deliberate, so do not work around it. `grantfs whoami` shows the whole grant, its budget, and why each action was refused.\n")
	if c.MayAsk {
		text.WriteString("To get more, ask a person, as in `grantfs ask --write docs --reason 'to update the guide'`. It takes --read and --egress too.\n")
	} else {
		text.WriteString("This grant does not let you use `grantfs ask`. If you need more, say so in your answer.\n")
	}
	return text.String()
}
