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

// Conflicts reports whether the bucket has moved on from the version that a held change was made to.
func Conflicts(c api.HeldChange) bool {
	switch {
	case isDirectory(c):
		return false
	case c.Current == nil || c.Current.Type() == api.TypeDir:
		return c.Op == api.OpPut && c.Base != ""
	}
	return c.Current.Version != c.Base
}

// Delete is the Effect of a change that removes something.
const Delete = "delete"

// Effect says in a word what applying a held change does to the bucket as it is now.
func Effect(c api.HeldChange) string {
	switch {
	case c.Op == api.OpDelete || c.Op == api.OpRmdir:
		return Delete
	case c.Current == nil:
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

// Patch returns what applying a held change would do to a file or link, as a diff in git's format. Names in it are
// safe for a terminal; content is exact, and so is not. It is empty if only a time would change.
func Patch(c transfer.Comparison) string {
	var before, after side
	if c.Current != nil && c.Current.Type() != api.TypeDir {
		before = side{c.Current.Mode, c.Current.Size, c.Old}
	}
	switch c.Op {
	case api.OpPut:
		after = side{c.Mode, c.Size, c.New}
	case api.OpMkdir, api.OpRmdir:
		return ""
	case api.OpDelete:
	}
	if before.mode != 0 && after.mode != 0 && before.mode&api.TypeMask != after.mode&api.TypeMask {
		// A file that becomes a link is two changes to git.
		return patch(c.Path, before, side{}, c.TooLarge) + patch(c.Path, side{}, after, c.TooLarge)
	}
	return patch(c.Path, before, after, c.TooLarge)
}

func patch(path string, before, after side, tooLarge bool) string {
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
	case tooLarge:
		body += fmt.Sprintf("Files %s and %s are too large to compare %s\n", a, b, sizes)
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

// isText asks for no encoding, lest one stray byte hide a change to a source file from its reviewer.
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

// HeldName returns the path of a held change, with a slash after a directory.
func HeldName(c api.HeldChange) string {
	if isDirectory(c) {
		return c.Path + "/"
	}
	return c.Path
}

func isDirectory(c api.HeldChange) bool { return c.Op == api.OpMkdir || c.Op == api.OpRmdir }

// Review returns the lines that follow a diff. They say what a diff has no way to show.
func Review(changes []api.HeldChange) string {
	var dirs, conflicts []string
	for _, c := range changes {
		if isDirectory(c) {
			dirs = append(dirs, HeldName(c))
		} else if Conflicts(c) {
			conflicts = append(conflicts, c.Path)
		}
	}
	text := Count(len(changes), "change") + " held\n"
	if len(dirs) > 0 {
		text += "  not in the diff: changes to the directories " + sample(dirs) + "\n"
	}
	if len(conflicts) > 0 {
		text += "  changed by someone else since, so apply takes --force: " + sample(conflicts) + "\n"
	}
	return text
}
