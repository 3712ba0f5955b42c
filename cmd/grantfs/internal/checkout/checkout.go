// Package checkout prepares the copy of a user's git checkout that a sandbox may see, and remembers what each fork of
// such a copy began with. All that it writes is in the directory grantfs of the checkout's git directory.
package checkout

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
	"github.com/grantfs/grantfs/grantd/api"
)

// formatVersion is that of the files in the state directory.
const formatVersion = 1

// Checkout is a user's work tree and its repository.
type Checkout struct {
	// Git runs in the root of the work tree, with the user's configuration.
	Git git.Repo
	// Format is the repository's hash function, sha1 or sha256.
	Format string
	// common is the git directory that all of the repository's work trees share.
	common string
}

// Open returns the checkout that dir is in.
func Open(ctx context.Context, dir string) (*Checkout, error) {
	owner, err := git.OwnerOf(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot use the checkout %s: %w", dir, err)
	}
	c := &Checkout{Git: git.Repo{Dir: dir, Owner: owner}.With("GIT_NO_REPLACE_OBJECTS=1")}
	var root string
	for option, answer := range map[string]*string{"--show-toplevel": &root, "--git-common-dir": &c.common, "--show-object-format": &c.Format} {
		*answer, err = c.Git.Text(ctx, "rev-parse", "--path-format=absolute", option)
		if errors.Is(err, exec.ErrNotFound) {
			return nil, api.WithHint(fmt.Errorf("cannot use the checkout %s: git is not on the PATH", dir), "install git 2.32 or later")
		} else if err != nil {
			return nil, api.WithHint(fmt.Errorf("cannot use %s as a git checkout: %w", dir, err),
				"for a plain directory, use `grantfs ws import` and `grantfs ws export`")
		}
	}
	c.Git.Dir = root
	return c, nil
}

// Root returns the top directory of the work tree.
func (c *Checkout) Root() string { return c.Git.Dir }

// At returns git with the user's configuration, but with dir in the place of their work tree.
func (c *Checkout) At(dir string) git.Repo {
	repo := c.Git.With("GIT_DIR="+c.common, "GIT_WORK_TREE="+dir)
	repo.Dir = dir
	return repo
}

// State returns the path of a file in the state directory.
func (c *Checkout) State(name ...string) string {
	return filepath.Join(c.common, "grantfs", filepath.Join(name...))
}

var unusual = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// CopyName returns a name, unique to this machine and this work tree, for the copy that has a view.
func (c *Checkout) CopyName(view string) string {
	host, _ := os.Hostname() // without it the path still tells checkouts apart
	return fmt.Sprintf("%.40s-%s", unusual.ReplaceAllString(filepath.Base(c.Root()), "_"), digest(host, c.Root(), view))
}

func digest(parts ...string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// lockPoll is how often Lock tries again. A call that blocks could not be interrupted.
const lockPoll = 20 * time.Millisecond

// Lock waits until no other process is preparing a copy of the repository.
func (c *Checkout) Lock(ctx context.Context) (unlock func(), err error) {
	f, err := c.Git.Owner.Open(c.State("lock"), 0)
	if err != nil {
		return nil, fmt.Errorf("cannot lock the checkout: %w", err)
	}
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return func() { f.Close() }, nil
		} else if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errors.Join(fmt.Errorf("cannot lock %s: %w", f.Name(), err), f.Close())
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), f.Close())
		case <-time.After(lockPoll):
		}
	}
}

// Base is what a copy held at one moment.
type Base struct {
	// Copy names the copy's directory in the state directory.
	Copy string `json:"copy"`
	// Head is the checkout's commit, and Filtered the one that stands for it in the copy.
	Head     string `json:"head"`
	Filtered string `json:"filtered"`
	// Branch is the full name of the branch that was checked out, if one was.
	Branch string `json:"branch,omitempty"`
	// Snapshot is the tree of the copy's files, uncommitted edits included.
	Snapshot string `json:"snapshot"`
}

// HeadFile returns the text of the copy's .git/HEAD.
func (b Base) HeadFile() string {
	if b.Branch == "" {
		return b.Filtered + "\n"
	}
	return "ref: " + b.Branch + "\n"
}

// Store returns the directory of the bare repository that has the base's objects.
func (c *Checkout) Store(b Base) string { return c.State(b.Copy, "store") }

// Remember records what the fork with that id began with. A fork that is used again keeps its first record.
func (c *Checkout) Remember(fork string, b Base) error {
	if _, found, err := c.Recall(fork); found || err != nil {
		return err
	}
	return save(c.Git.Owner, c.State("forks", fork+".json"), b)
}

// Recall returns what Remember recorded. found is false for a fork that was not made from this repository.
func (c *Checkout) Recall(fork string) (b Base, found bool, err error) {
	b, err = load[Base](c.State("forks", fork+".json"))
	return b, b != Base{}, err
}

// versioned is a file of the state directory.
type versioned[T Base | progress] struct {
	Version int `json:"version"`
	Content T   `json:"content"`
}

func save[T Base | progress](owner git.Owner, path string, content T) error {
	text, err := json.Marshal(versioned[T]{formatVersion, content})
	if err != nil {
		return err
	}
	return owner.Replace(path, string(text))
}

// load returns the zero value if the file does not exist.
func load[T Base | progress](path string) (T, error) {
	var file versioned[T]
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return file.Content, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err == nil && file.Version != formatVersion {
		err = fmt.Errorf("its format is version %d, and this grantfs reads version %d", file.Version, formatVersion)
	}
	if err != nil {
		return file.Content, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return file.Content, nil
}
