package derived_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/grantfs/grantfs/grantd/internal/gate/derived"
)

func TestSameGitIndex(t *testing.T) {
	for _, setUp := range []string{"git init", "git init --object-format sha256", "git init; git config index.version 4"} {
		dir := t.TempDir()
		after := func(script string) []byte {
			sh := exec.CommandContext(t.Context(), "sh", "-ec", script)
			sh.Dir, sh.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}
			if out, err := sh.CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", script, err, out)
			}
			index, err := os.ReadFile(filepath.Join(dir, ".git/index"))
			if err != nil {
				t.Fatal(err)
			}
			return index
		}
		last := after(setUp + "; mkdir dir; for f in a dir/long-name dir/longer; do echo 1 > $f; done; git add .")
		for _, c := range []struct {
			script string
			same   bool
		}{
			{"touch -d @1 a; git status", true},
			{"git write-tree", true},
			{"git update-index --untracked-cache; git status", true},
			{"echo 2 > a; git add a", false},
			{"git update-index --chmod +x a", false},
			{"touch new; git add -N new", false},
			{"touch -d @2 dir/longer; git status", true},
			{"git mv dir/longer dir/lunger", false},
		} {
			index := after(c.script)
			if bytes.Equal(index, last) || derived.SameGitIndex(index, last) != c.same {
				t.Errorf("after %s and %s: the index is unchanged, or does not count as same=%v", setUp, c.script, c.same)
			}
			last = index
		}
		for n := range len(last) / 2 {
			if derived.SameGitIndex(last[:n], last) {
				t.Errorf("the first %d bytes count as the whole index", n)
			}
		}
	}
}
