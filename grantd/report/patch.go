package report

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/bluekeyes/go-gitdiff/gitdiff"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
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
func Patch(c diff.Comparison) string { return patchOf(c, shownContent) }

// ApplicablePatch is Patch for git apply, and has binary content too. If content is missing it returns an error, and a
// patch that is malformed: git then applies nothing, where it would otherwise make an empty file.
func ApplicablePatch(c diff.Comparison) (patch string, err error) {
	patch = patchOf(c, func(a, b string, before, after side, omitted string) string {
		switch {
		case omitted != "":
			err = fmt.Errorf("cannot make a patch for %s: its versions %s", quote(c.Path), omitted)
			return fmt.Sprintf("--- %s\n+++ %s\n@@ -1 +1 @@\n", label(a), label(b))
		case bytes.Equal(before.content, after.content):
			return ""
		case isText(before.content) && isText(after.content) && max(before.size, after.size) <= diff.MaxCompared:
			return shownContent(a, b, before, after, "")
		}
		return fmt.Sprintf("index %x..%x\nGIT binary patch\n%s", before.blobID(), after.blobID(), literal(after.content))
	})
	return patch, err
}

// blobID is git's name for the content, without which it applies no binary patch.
func (s side) blobID() (id [sha1.Size]byte) {
	if s.mode == 0 {
		return id
	}
	return sha1.Sum(append(fmt.Appendf(nil, "blob %d\x00", len(s.content)), s.content...))
}

func literal(content []byte) string {
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	_, _ = w.Write(content) // a buffer takes everything
	_ = w.Close()
	return (&gitdiff.BinaryFragment{Method: gitdiff.BinaryPatchLiteral, Size: int64(len(content)), RawData: packed.Bytes()}).String()
}

// contentFormat writes what follows the modes in a file's diff. omitted says why the content is missing, if it is.
type contentFormat func(a, b string, before, after side, omitted string) string

func shownContent(a, b string, before, after side, omitted string) string {
	sizes := fmt.Sprintf("(%s -> %s)", Size(before.size), Size(after.size))
	switch {
	case omitted != "":
		return fmt.Sprintf("Files %s and %s %s %s\n", a, b, omitted, sizes)
	case bytes.Equal(before.content, after.content):
		return ""
	case !isText(before.content) || !isText(after.content):
		return fmt.Sprintf("Binary files %s and %s differ %s\n", a, b, sizes)
	}
	return udiff.Unified(label(a), label(b), string(before.content), string(after.content))
}

func patchOf(c diff.Comparison, content contentFormat) string {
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
		return patch(c.Path, before, side{}, omitted, content) + patch(c.Path, side{}, after, omitted, content)
	}
	return patch(c.Path, before, after, omitted, content)
}

func patch(path string, before, after side, omitted string, content contentFormat) string {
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
	body += content(a, b, before, after, omitted)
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
func Review(changes []diff.Difference) string {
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
		text += "  changed by someone else since, so apply has to merge: " + Sample(conflicts) + "\n"
	}
	return text
}
