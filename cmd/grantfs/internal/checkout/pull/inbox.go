package pull

import (
	"compress/zlib"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
	"github.com/grantfs/grantfs/grantd/api"
)

// maxRefFile bounds what is read of HEAD, packed-refs or a branch.
const maxRefFile = 64 << 20

// The files of a sandbox's .git that a pull reads.
var (
	looseObject = regexp.MustCompile(`^\.git/objects/([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})$`)
	packFile    = regexp.MustCompile(`^\.git/objects/pack/[^/.]+\.pack$`)
	refFile     = regexp.MustCompile(`^\.git/(HEAD|packed-refs|refs/heads/.+)$`)
)

// inbox is a temporary repository with the objects that a sandbox wrote, each under its true id. It also borrows the
// user's objects, hidden ones included.
type inbox struct {
	git.Repo
	// received lists the sandbox's objects.
	received []string
	// refs holds the text of each ref file that the sandbox wrote, by its path in .git.
	refs map[string]string
}

func receive(ctx context.Context, req Request, dir string) (*inbox, error) {
	in := &inbox{Repo: git.Private(dir, req.Checkout.Git.Owner), refs: map[string]string{"HEAD": req.Base.HeadFile()}}
	if err := in.Init(ctx, req.Checkout.Format); err != nil {
		return nil, err
	}
	var wanted []api.Entry
	for _, e := range req.Fork.Written {
		isRef := refFile.MatchString(e.Path) && !strings.HasSuffix(e.Path, ".lock")
		if e.Type() == api.TypeFile && (isRef || looseObject.MatchString(e.Path) || packFile.MatchString(e.Path)) {
			wanted = append(wanted, e)
		}
	}
	err := req.Fork.Read(ctx, wanted, func(e api.Entry, content io.Reader) error {
		if err := in.take(ctx, e.Path, content); err != nil {
			return fmt.Errorf("cannot take %q: %w", e.Path, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	ids, err := in.Text(ctx, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
	if err != nil {
		return nil, err
	}
	in.received = strings.Fields(ids)
	return in, in.Borrow(req.Checkout.Store(req.Base))
}

func (in *inbox) take(ctx context.Context, path string, content io.Reader) error {
	if packFile.MatchString(path) {
		// The sandbox's own index of a pack could give an object any id.
		return in.Run(ctx, content, nil, "index-pack", "--stdin")
	}
	if name := looseObject.FindStringSubmatch(path); name != nil {
		file := filepath.Join(in.Dir, "objects", name[1], name[2])
		if err := in.Owner.Store(file, content); err != nil {
			return err
		}
		return dropUnlessSound(file, name[1]+name[2])
	}
	text, err := io.ReadAll(io.LimitReader(content, maxRefFile))
	in.refs[strings.TrimPrefix(path, ".git/")] = string(text)
	return err
}

// dropUnlessSound removes a loose object that is not what its id says, which git does not always check. The pull then
// fails only if a commit needs it.
func dropUnlessSound(file, id string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	hash := git.NewHash(id)
	content, err := zlib.NewReader(f)
	if err == nil {
		_, err = io.Copy(hash, content)
	}
	if err != nil || hex.EncodeToString(hash.Sum(nil)) != id {
		return os.Remove(file)
	}
	return nil
}

// branches returns the text of each branch that the sandbox may have moved, by its name.
func (in *inbox) branches() map[string]string {
	const prefix = "refs/heads/"
	branches := map[string]string{}
	for line := range strings.Lines(in.refs["packed-refs"]) {
		if id, name, ok := strings.Cut(strings.TrimSuffix(line, "\n"), " "+prefix); ok {
			branches[name] = id
		}
	}
	for file, text := range in.refs {
		if name, ok := strings.CutPrefix(file, prefix); ok {
			branches[name] = strings.TrimSpace(text)
		}
	}
	return branches
}

// checkOrigin refuses commits that use an object which the sandbox neither wrote nor was given. By its id alone, a commit
// could otherwise copy a hidden file to a visible path.
func (in *inbox) checkOrigin(ctx context.Context, tips []string, base string) error {
	list := []string{"rev-list", "--objects", "--no-object-names", "--stdin"}
	used, err := in.Filter(ctx, strings.Join(tips, "\n")+"\n^"+base+"\n", list...)
	if err != nil {
		return fmt.Errorf("the sandbox's repository is damaged: %w", err)
	}
	foreign := map[string]bool{}
	for id := range strings.FieldsSeq(used) {
		foreign[id] = true
	}
	for _, id := range in.received {
		delete(foreign, id)
	}
	if len(foreign) == 0 {
		return nil
	}
	// It takes long to list all of history, and only a commit that brings back an old version needs that.
	given, err := in.Filter(ctx, base+"\n", list...)
	if err != nil {
		return err
	}
	for id := range strings.FieldsSeq(given) {
		delete(foreign, id)
	}
	for id := range foreign {
		return fmt.Errorf("a commit uses the object %.12s, which the sandbox did not have", id)
	}
	return nil
}
