package ws

import (
	"fmt"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/report"
)

// maxPathLines is how many paths of each kind get a line of their own.
const maxPathLines = 20

// tallyText returns the lines that an import or export ends with. verb is "imported" or "exported".
func tallyText(verb string, t transfer.Tally) string {
	var b strings.Builder
	for _, note := range t.Notes {
		fmt.Fprintf(&b, "note: %s\n", report.Safe(note))
	}
	if len(t.Conflicts) > 0 {
		listPaths(&b, "conflict in", t.Conflicts, func(c transfer.Conflict) string { return c.Path + ": " + c.Reason })
		return b.String()
	}
	destination := "the folder"
	if verb == "imported" {
		destination = "the workspace"
	}
	listPaths(&b, "kept", t.Kept, func(path string) string { return path + ": only " + destination + " has changed it" })
	// git's own files come and go by the thousand, and would hide the others.
	deleted := slices.DeleteFunc(slices.Clone(t.Deleted), func(path string) bool { return strings.Contains("/"+path, "/.git/") })
	listPaths(&b, "deleted", deleted, func(path string) string { return path })
	// Omissions that make the copy incomplete come first, so that they are named and not just counted.
	var omitted []transfer.Omission
	for _, expected := range []bool{false, true} {
		for _, o := range t.Omitted {
			if o.Expected == expected {
				omitted = append(omitted, o)
			}
		}
	}
	listPaths(&b, "left out", omitted, func(o transfer.Omission) string { return o.Path + ": " + report.Because(o.Reason, o.Hint) })
	fmt.Fprintf(&b, "%s %s, %s", verb, report.Count(t.Files, "file"), report.Size(t.Bytes))
	if len(t.Deleted) > 0 {
		fmt.Fprintf(&b, ", and deleted %d", len(t.Deleted))
	}
	if t.Held > 0 {
		fmt.Fprintf(&b, " (%d held)", t.Held)
	}
	if t.Unchanged > 0 {
		fmt.Fprintf(&b, "; %s unchanged", report.Count(t.Unchanged, "file"))
	}
	return b.String() + "\n"
}

// listPaths writes a line that starts with label for each of the first items, and counts the rest.
func listPaths[T transfer.Conflict | transfer.Omission | string](b *strings.Builder, label string, items []T, text func(T) string) {
	for _, item := range items[:min(len(items), maxPathLines)] {
		fmt.Fprintf(b, "%s %s\n", label, report.Safe(text(item)))
	}
	if rest := len(items) - maxPathLines; rest > 0 {
		fmt.Fprintf(b, "%s %s; --json names them all\n", label, report.Count(rest, "other path"))
	}
}
