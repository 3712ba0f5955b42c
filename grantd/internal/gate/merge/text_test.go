package merge

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
)

// gitMerge returns what git makes of three versions, and whether it found no conflict.
func gitMerge(t *testing.T, base, ours, theirs string) (string, bool) {
	dir := t.TempDir()
	for name, text := range map[string]string{"base": base, "ours": ours, "theirs": theirs} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	git := exec.CommandContext(t.Context(), "git", "merge-file", "-p", "ours", "base", "theirs")
	git.Dir = dir
	out, err := git.Output()
	if _, conflicts := errors.AsType[*exec.ExitError](err); err != nil && !conflicts {
		t.Fatal(err)
	}
	return string(out), err == nil
}

func TestLinesMergeAsInGit(t *testing.T) {
	random, clean := rand.New(rand.NewPCG(1, 2)), 0
	for round := range 300 {
		lines := make([]string, 5+random.IntN(60))
		for i := range lines {
			lines[i] = fmt.Sprint("line ", i, []string{"\n", "\r\n"}[round%2])
		}
		// The sides draw from one list of edits, so that some are the same.
		edited := func(seed uint64) string {
			changed := slices.Clone(lines)
			for range 1 + random.IntN(3) {
				edit := rand.New(rand.NewPCG(seed, random.Uint64N(8)))
				at := edit.IntN(len(lines))
				changed[at] = []string{"", "new " + lines[at], lines[at] + fmt.Sprint("after ", at, "\n")}[edit.IntN(3)]
			}
			return strings.Join(changed, "")
		}
		base, ours, theirs := strings.Join(lines, ""), edited(uint64(round)), edited(uint64(round))
		if round%5 == 0 {
			theirs = strings.TrimRight(theirs, "\r\n")
		}
		want, wantClean := gitMerge(t, base, ours, theirs)
		got, conflicts, _ := mergeLines([]byte(base), []byte(ours), []byte(theirs), "theirs")
		if wantClean != (len(conflicts) == 0) || wantClean && string(got) != want {
			t.Fatalf("round %d: %q and %q give %q with conflicts %v; git gives %q", round, ours, theirs, got, conflicts, want)
		}
		if wantClean {
			clean++
		}
	}
	if clean < 100 || clean > 280 {
		t.Errorf("%d of 300 merges were clean, so one outcome is hardly tried", clean)
	}
}

func TestLines(t *testing.T) {
	var many, rewritten strings.Builder
	for i := range 5000 {
		fmt.Fprintln(&many, i)
		if i%2 == 1 && (i < 2490 || i > 2510) {
			rewritten.WriteString("changed ")
		}
		fmt.Fprintln(&rewritten, i)
	}
	for name, c := range map[string]struct {
		base, ours, theirs, want string
		conflicts                []api.Lines
	}{
		"the same line among repeated ones": {base: "a\n}\n}\nb\nc\n", ours: "a\n}\n}\n}\nb\nc\n", theirs: "A\na\n}\n}\n}\nb\nc\n", want: "A\na\n}\n}\n}\nb\nc\n"},
		"bytes that are not UTF-8":          {base: "\xff\n-\n\xfe\n", ours: "\xfd\n-\n\xfe\n", theirs: "\xff\n-\n\xfc\n", want: "\xfd\n-\n\xfc\n"},
		"an edit between thousands": {
			base: many.String(), ours: strings.Replace(many.String(), "\n2500\n", "\nmid\n", 1), theirs: rewritten.String(),
			want: strings.Replace(rewritten.String(), "\n2500\n", "\nmid\n", 1),
		},
		"a conflict on a last line without its end": {
			base: "a\nb\nc", ours: "0\na\nb\nx\ny", theirs: "a\nb\nz", want: "0\na\nb\n<<<<<<< ours\nx\ny\n=======\nz\n>>>>>>> fork\n",
			conflicts: []api.Lines{{First: 4, Last: 5}},
		},
	} {
		got, conflicts, _ := mergeLines([]byte(c.base), []byte(c.ours), []byte(c.theirs), "fork")
		if string(got) != c.want || !slices.Equal(conflicts, c.conflicts) {
			t.Errorf("%s: got %.200q with %v, want %.200q with %v", name, got, conflicts, c.want, c.conflicts)
		}
	}
}

func TestSplitGitDir(t *testing.T) {
	for path, want := range map[string]string{
		"a.git/HEAD": "", "src/.git": "", ".git/HEAD": ".git", "a/b/.git/refs/heads/x/.git/y": "a/b/.git",
		".git/modules/lib/x/refs/heads/main": ".git/modules/lib/x", ".git/modules/lib/index": ".git/modules/lib",
	} {
		if dir, _, _ := splitGitDir(path); dir != want {
			t.Errorf("%s is in %q, want %q", path, dir, want)
		}
	}
}
