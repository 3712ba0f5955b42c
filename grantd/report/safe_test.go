package report

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestSafe(t *testing.T) {
	for _, c := range []struct{ text, line, content string }{
		{"src/main.go", "src/main.go", "src/main.go"},
		{"café 日本語 👩\u200d💻 \ufffd", "café 日本語 👩\u200d💻 \ufffd", "café 日本語 👩\u200d💻 \ufffd"},
		{"\x1b]0;title\a\x1b[2J", `\x1b]0;title\a\x1b[2J`, `\x1b]0;title\a\x1b[2J`},
		{"a\tb\nc\r\nd", `a\tb\nc\r\nd`, "a\tb\nc\r\nd"},
		{"seen\rhidden", `seen\rhidden`, `seen\rhidden`},
		{"\u009b31m \x9b \x7f", `\u009b31m \x9b \x7f`, `\u009b31m \x9b \x7f`},
		{"exe.\u202etxt\u2028\U000e0041", `exe.\u202etxt\u2028\U000e0041`, `exe.\u202etxt\u2028\U000e0041`},
	} {
		if got := Safe(c.text); got != c.line {
			t.Errorf("Safe(%q) = %q, want %q", c.text, got, c.line)
		}
		if got := SafeContent(c.text); got != c.content {
			t.Errorf("SafeContent(%q) = %q, want %q", c.text, got, c.content)
		}
	}
}

func TestSafeWriterDoesNotDependOnHowTextIsSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "é", "日", "💻", "\r", "\n", "\x1b", "\xf0", "\x9b", "\u009b", "\u202e"}
	for range 2000 {
		var text string
		for range random.IntN(12) {
			text += pieces[random.IntN(len(pieces))]
		}
		var got strings.Builder
		w := NewSafeWriter(&got)
		for rest := text; rest != ""; {
			n := 1 + random.IntN(min(len(rest), 4))
			if _, err := w.Write([]byte(rest[:n])); err != nil {
				t.Fatal(err)
			}
			rest = rest[n:]
		}
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
		if want := SafeContent(text); got.String() != want {
			t.Fatalf("%q came out as %q, want %q", text, got.String(), want)
		}
		if line := Safe(text); Safe(line) != line || !utf8.ValidString(line) {
			t.Fatalf("Safe(%q) = %q is not safe", text, line)
		}
	}
}
