package report

import (
	"fmt"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
)

// maxOmissions is how many of the paths that a transfer left out get a line each.
const maxOmissions = 20

// Transfer returns the lines that an import or export ends with. verb is "imported" or "exported".
func Transfer(verb string, t transfer.Tally) string {
	var b strings.Builder
	// Omissions that make the copy incomplete come first, so that they are named and not just counted.
	shown := 0
	for _, expected := range []bool{false, true} {
		for _, o := range t.Omitted {
			if o.Expected == expected && shown < maxOmissions {
				shown++
				fmt.Fprintf(&b, "left out %s: %s\n", Safe(o.Path), Safe(because(o.Reason, o.Hint)))
			}
		}
	}
	if rest := len(t.Omitted) - shown; rest > 0 {
		fmt.Fprintf(&b, "left out %s; --json names them all\n", Count(rest, "other path"))
	}
	fmt.Fprintf(&b, "%s %s, %s", verb, Count(t.Files, "file"), Size(t.Bytes))
	if t.Held > 0 {
		fmt.Fprintf(&b, " (%d held)", t.Held)
	}
	if t.Unchanged > 0 {
		fmt.Fprintf(&b, "; %s unchanged", Count(t.Unchanged, "file"))
	}
	return b.String() + "\n"
}

// because joins a reason and the flag that would change it.
func because(reason, hint string) string {
	if hint == "" {
		return reason
	}
	return reason + "; allow with " + hint
}
