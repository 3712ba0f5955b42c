package report

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
)

const nothing = "/dev/null"

// Effect says in a word what a change does.
func Effect(e api.Effect) string {
	switch {
	case e.After == nil:
		return "delete"
	case e.Before == nil:
		return "create"
	}
	return "change"
}

// side is a file before or after a change. Its mode is 0 if it does not exist.
type side struct {
	mode    uint32
	size    int64
	content []byte
}

// Patch returns a change to a file or link as a diff in git's format. Names in it are safe for a terminal; content is
// exact, and so is not. It is empty if only a time changes, or if the file is incomplete and must not be applied.
func Patch(c transfer.Comparison) string {
	if c.IsDir() || c.Incomplete() {
		return ""
	}
	var before, after side
	if c.Before != nil {
		before = side{c.Before.Mode, c.Before.Size, c.Old}
	}
	if c.After != nil {
		after = side{c.After.Mode, c.After.Size, c.New}
	}
	var omitted string
	switch {
	case c.Before != nil && c.After != nil && c.Before.Version == c.After.Version && c.After.Version != "":
		before.content, after.content = nil, nil
	case c.TooLarge:
		omitted = "are too large to compare"
	case c.Gone:
		omitted = "are no longer both in history"
	}
	if before.mode != 0 && after.mode != 0 && before.mode&api.TypeMask != after.mode&api.TypeMask {
		// A file that becomes a link is two changes to git.
		return patch(c.Path, before, side{}, omitted) + patch(c.Path, side{}, after, omitted)
	}
	return patch(c.Path, before, after, omitted)
}

// patch leaves out the content if omitted says why.
func patch(path string, before, after side, omitted string) string {
	a, b := quote("a/"+path), quote("b/"+path)
	header := fmt.Sprintf("diff --git %s %s\n", a, b)
	var body string
	switch was, is := gitMode(before.mode), gitMode(after.mode); {
	case was == 0 && is == 0:
		return ""
	case was == 0:
		a, body = nothing, fmt.Sprintf("new file mode %06o\n", is)
	case is == 0:
		b, body = nothing, fmt.Sprintf("deleted file mode %06o\n", was)
	case was != is:
		body = fmt.Sprintf("old mode %06o\nnew mode %06o\n", was, is)
	}
	sizes := fmt.Sprintf("(%s -> %s)", Size(before.size), Size(after.size))
	switch {
	case omitted != "":
		body += fmt.Sprintf("Files %s and %s %s %s\n", a, b, omitted, sizes)
	case bytes.Equal(before.content, after.content):
	case !isText(before.content) || !isText(after.content):
		body += fmt.Sprintf("Binary files %s and %s differ %s\n", a, b, sizes)
	default:
		body += udiff.Unified(label(a), label(b), string(before.content), string(after.content))
	}
	if body == "" {
		return ""
	}
	return header + body
}

func gitMode(mode uint32) uint32 {
	if mode&api.TypeMask == api.TypeSymlink {
		return api.TypeSymlink
	}
	return mode
}

// isText accepts any encoding, so that one stray byte cannot hide a change to a source file from its reviewer.
func isText(content []byte) bool { return bytes.IndexByte(content, 0) < 0 }

// label ends a name that has a space with a tab, so that patch(1) knows where it stops.
func label(name string) string {
	if strings.Contains(name, " ") {
		return name + "\t"
	}
	return name
}

// quote writes an unusual name as git does: in double quotes, with octal escapes.
func quote(name string) string {
	if Safe(name) == name && !strings.ContainsAny(name, `"\`) {
		return name
	}
	var b strings.Builder
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return `"` + b.String() + `"`
}

// Name returns the path of a change, with a slash after a directory.
func Name(e api.Effect) string {
	if e.IsDir() {
		return e.Path + "/"
	}
	return e.Path
}

// Review returns the lines that follow a diff. They say what a diff has no way to show.
func Review(changes []transfer.Difference) string {
	var dirs, conflicts, incomplete []string
	held := 0
	for _, c := range changes {
		switch {
		case c.IsDir():
			dirs = append(dirs, Name(c.Effect))
		case c.Incomplete():
			incomplete = append(incomplete, c.Path)
		case c.Conflict:
			conflicts = append(conflicts, c.Path)
		}
		if c.Held != "" {
			held++
		}
	}
	text := fmt.Sprintf("%s: %d published, %d held\n", Count(len(changes), "change"), len(changes)-held, held)
	if len(dirs) > 0 {
		text += "  not in the diff: changes to the directories " + Sample(dirs) + "\n"
	}
	if len(incomplete) > 0 {
		text += "  incomplete, so neither in the diff nor to be applied: " + Sample(incomplete) + "\n"
	}
	if len(conflicts) > 0 {
		text += "  changed by someone else since, so apply takes --force: " + Sample(conflicts) + "\n"
	}
	return text
}
