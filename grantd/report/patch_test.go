package report

import (
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
)

func TestPatch(t *testing.T) {
	const file, program, link = api.TypeFile | 0o644, api.TypeFile | 0o755, api.TypeSymlink | 0o777
	for _, c := range []struct {
		name, path    string
		was, is       uint32
		before, after string
		want          string
	}{
		{"changed", "f", file, file, "a\nb\n", "a\nc", "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n\\ No newline at end of file\n"},
		{"only touched", "f", file, file, "a\n", "a\n", ""},
		{"mode", "f", file, program, "\x00", "\x00", "diff --git a/f b/f\nold mode 100644\nnew mode 100755\n"},
		{"new and empty", "f", 0, file, "", "", "diff --git a/f b/f\nnew file mode 100644\n"},
		{"deleted", "a b", file, 0, "x\n", "", "diff --git a/a b b/a b\ndeleted file mode 100644\n--- a/a b\t\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n"},
		{"already deleted", "f", 0, 0, "", "", ""},
		{"binary", "f", file, file, "a", "\x00\x01", "diff --git a/f b/f\nBinary files a/f and b/f differ (1 B -> 2 B)\n"},
		{"not UTF-8", "f", file, file, "a\n", "\xe9\n", "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+\xe9\n"},
		{"odd name", "\x1b\n", 0, file, "", "", `diff --git "a/\033\012" "b/\033\012"` + "\nnew file mode 100644\n"},
		{"file to link", "f", file, link, "", "/etc", "diff --git a/f b/f\ndeleted file mode 100644\n" +
			"diff --git a/f b/f\nnew file mode 120000\n--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+/etc\n\\ No newline at end of file\n"},
	} {
		comparison := diff.Comparison{Old: []byte(c.before), New: []byte(c.after)}
		comparison.Path = c.path
		if c.is != 0 {
			comparison.After = &api.Entry{Size: int64(len(c.after)), Attr: api.Attr{Mode: c.is}}
		}
		if c.was != 0 {
			comparison.Before = &api.Entry{Size: int64(len(c.before)), Attr: api.Attr{Mode: c.was}}
		}
		if got := Patch(comparison); got != c.want {
			t.Errorf("%s: got\n%s\nwant\n%s", c.name, got, c.want)
		}
	}
}
