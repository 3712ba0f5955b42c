package report

import (
	"strings"

	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// FileDiff is one file's patch as the templates show it. Its texts are safe.
type FileDiff struct {
	Path           string
	Outcome        receipt.Kind
	Conflict       bool
	Added, Removed int
	Lines          []diffLine
	// Size is the length of the patch, which is 0 if there is nothing to show.
	Size int
}

type diffLine struct{ Class, Text string }

// DiffOf splits a change's Patch into lines.
func DiffOf(c diff.Comparison) FileDiff {
	patch := Patch(c)
	d := FileDiff{Path: Safe(Name(c.Effect)), Outcome: receipt.Published, Conflict: c.Conflict, Size: len(patch)}
	if c.Held != "" {
		d.Outcome = receipt.Held
	}
	inHunk := false
	for line := range strings.Lines(SafeContent(patch)) {
		class := ""
		switch {
		case strings.HasPrefix(line, "diff "):
			inHunk = false
			continue
		case strings.HasPrefix(line, "@@"):
			inHunk, class = true, "hunk"
		case !inHunk && (line[0] == '+' || line[0] == '-'):
			continue
		case !inHunk:
			class = "hunk"
		case line[0] == '+':
			class = "add"
			d.Added++
		case line[0] == '-':
			class = "del"
			d.Removed++
		}
		d.Lines = append(d.Lines, diffLine{class, strings.TrimRight(line, "\r\n")})
	}
	return d
}
