package repo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/localtree"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const gitDir = ".git"

// update prepares the copy for a view, and makes the session's workspace hold that.
func (r *Repo) update(ctx context.Context, s *transfer.Session, view checkout.View) (prepared *checkout.Copy, err error) {
	w := s.Claims().Workspace
	if s.Claims().Mode != grant.Direct {
		return nil, api.WithHint(fmt.Errorf("cannot update the copy in %s: grantd's policy holds your changes there for review", w),
			"name another place with --workspace")
	}
	var stored transfer.Tree
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		stored, err = s.List(groupCtx, "", true)
		if err == nil && len(stored.Entries) == 0 {
			ui.Notef(r.cmd, "copying %s to %s", r.checkout.Root(), w)
		}
		return err
	})
	group.Go(func() (err error) {
		prepared, err = r.checkout.Prepare(groupCtx, view)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return prepared, r.upload(ctx, s, prepared, stored.Entries)
}

// upload replaces stored with the copy, in one cut. Unlike an import it keeps nothing that others have changed there, as
// by merging a fork, since a pull relies on what each fork began with.
func (r *Repo) upload(ctx context.Context, s *transfer.Session, c *checkout.Copy, stored []api.Entry) (err error) {
	var local source
	local.work, err = os.OpenRoot(r.checkout.Root())
	if err != nil {
		return err
	}
	defer local.work.Close()
	local.git, err = os.OpenRoot(c.GitDir)
	if err != nil {
		return err
	}
	defer local.git.Close()
	wanted, err := local.describe(c)
	if err != nil {
		return err
	}
	err = s.Send(ctx, mirror(wanted, stored), local.open)
	if errors.Is(err, transfer.ErrChanged) {
		return api.WithHint(err, "try again once the checkout is still, or have git ignore that file")
	}
	return err
}

// source is the two local directories that a copy is read from.
type source struct{ work, git *os.Root }

func (s source) locate(name string) (*os.Root, string) {
	if below, inGit := strings.CutPrefix(name, gitDir+"/"); inGit {
		return s.git, below
	}
	return s.work, name
}

func (s source) open(name string) (*os.File, error) {
	root, below := s.locate(name)
	// O_NONBLOCK, in case a FIFO has taken the file's place.
	return root.OpenFile(below, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// describe returns the copy's entries by their paths in the workspace.
func (s source) describe(c *checkout.Copy) (map[string]api.Entry, error) {
	entries := map[string]api.Entry{gitDir: {Path: gitDir, Attr: api.Attr{Mode: api.TypeDir | 0o755}}}
	for prefix, files := range map[string]checkout.Files{"": c.Files, gitDir + "/": c.GitFiles} {
		for name, info := range files {
			e := localtree.EntryOf(prefix+name, info)
			if e.Type() == api.TypeSymlink {
				root, below := s.locate(e.Path)
				var err error
				e.Target, err = root.Readlink(below)
				if err != nil {
					return nil, err
				}
			}
			entries[e.Path] = e
		}
	}
	return entries, nil
}

// mirror returns the changes that turn stored, which is sorted, into wanted.
func mirror(wanted map[string]api.Entry, stored []api.Entry) []api.Change {
	var created, replaced, removed []api.Change
	kept := make(map[string]api.Entry, len(stored))
	for _, e := range slices.Backward(stored) {
		switch want, ok := wanted[e.Path]; {
		case ok && (want.Type() == api.TypeDir) == (e.Type() == api.TypeDir):
			kept[e.Path] = e
		case e.Type() == api.TypeDir:
			removed = append(removed, api.Change{Op: api.OpRmdir, Path: e.Path})
		default:
			removed = append(removed, api.Change{Op: api.OpDelete, Path: e.Path, Base: e.Version})
		}
	}
	filled := map[string]bool{}
	for name := range wanted {
		filled[path.Dir(name)] = true
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		want := wanted[name]
		have, exists := kept[name]
		put := api.Change{Op: api.OpPut, Path: name, Base: have.Version, Attr: want.Attr, Target: want.Target}
		if want.Size > 0 {
			put.Content = []api.Piece{{Size: want.Size}}
		}
		switch {
		case want.Type() == api.TypeDir:
			// An empty directory exists only by its marker, which is what has a version.
			if !exists || !filled[name] && have.Version == "" {
				replaced = append(replaced, api.Change{Op: api.OpMkdir, Path: name, Attr: want.Attr, Empty: !filled[name]})
			}
		case !exists:
			created = append(created, put)
		case !reconcile.LookAlike(&want, &have), have.Ctime != 0 && have.Ctime != want.Ctime: // git goes by ctime too
			replaced = append(replaced, put)
		}
	}
	return slices.Concat(created, replaced, removed)
}
