package localtree

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
)

// ErrGit marks a checkout about which git gave no answer.
var ErrGit = errors.New("cannot tell what git ignores")

// repositoryVariable matches the settings, as in a hook, that would lead git to parts of another repository.
var repositoryVariable = regexp.MustCompile(`^GIT_(INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY)=`)

// askEnclosingCheckout notes what is ignored by a checkout of which the folder is a subdirectory. If that ignores the
// folder itself, whoever named the folder wants it all the same.
func (s *scanner) askEnclosingCheckout(ctx context.Context) error {
	top := s.abs
	for repositoryOf(top) == "" {
		if top == "/" || path.Base(top) == gitdir.Name {
			return nil
		}
		top = path.Dir(top)
	}
	if top == s.abs {
		return nil
	}
	_, err := git(ctx, top, s.abs, "check-ignore", "--quiet", "--no-index", ".")
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return s.askCheckout(ctx, top, "")
	}
	return err
}

// askCheckout notes what the checkout at top, if it is one, ignores in the directory rel of the folder. Only git knows
// all its rules, and which files are tracked in spite of them.
func (s *scanner) askCheckout(ctx context.Context, top, rel string) error {
	if repositoryOf(top) == "" {
		return nil
	}
	out, err := git(ctx, top, path.Join(s.abs, rel), "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
	if err != nil {
		return err
	}
	names := strings.Split(out, "\x00")
	for i, name := range names[:len(names)-1] {
		// git also lists a directory that merely has nothing else in it, and then its files.
		if !strings.HasSuffix(name, "/") || !strings.HasPrefix(names[i+1], name) {
			s.ignored[path.Join(rel, name)] = true
		}
	}
	return nil
}

// git runs a command that only reads, in dir of the checkout at top. A sandbox may have written the checkout's
// configuration, so all by which such a command could start a program is turned off: the file system monitor, hooks, and
// fetching what a partial clone lacks.
func git(ctx context.Context, top, dir string, args ...string) (string, error) {
	options := []string{
		"--git-dir", repositoryOf(top), "--work-tree", top, "--no-pager", "--no-optional-locks",
		"-c", "core.fsmonitor=", "-c", "core.hooksPath=" + os.DevNull, "-c", "core.bare=false",
	}
	cmd := exec.CommandContext(ctx, "git", append(options, args...)...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), repositoryVariable.MatchString), "GIT_ALLOW_PROTOCOL=none", "GIT_NO_LAZY_FETCH=1")
	var complaint bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &complaint
	out, err := cmd.Output()
	if err != nil {
		last := strings.TrimSpace(complaint.String())
		last = last[strings.LastIndexByte(last, '\n')+1:]
		return "", fmt.Errorf("%w in %q: %s (%w)", ErrGit, top, cmp.Or(last, "git failed"), err)
	}
	return string(out), nil
}
