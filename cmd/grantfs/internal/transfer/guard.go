package transfer

import (
	"bytes"
	"context"
	"io/fs"
	"sync"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/autorun"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// maxCompared is the largest file that is read to check it, or to see whether leaving it out makes a difference.
const maxCompared = 256 << 20

func guarded(name string, e *api.Entry) autorun.File {
	f := autorun.File{Name: name}
	switch e.Type() {
	case api.TypeDir:
		f.Type = fs.ModeDir
	case api.TypeSymlink:
		f.Type = fs.ModeSymlink
	}
	return f
}

// newGuard examines the folder, wherever the plan may write or delete.
func (x *exporter) newGuard(ctx context.Context) (*autorun.Guard, error) {
	var files []autorun.File
	for _, p := range x.plan.Pairs {
		if p.Remote.Entry != nil {
			files = append(files, guarded(p.Path, p.Remote.Entry))
		}
		if p.Local.IsDir() && !p.Remote.IsDir() && p.Base != nil {
			files = append(files, guarded(p.Path, p.Local.Entry))
		}
	}
	return autorun.New(ctx, x.root.Name(), files)
}

// permit checks an action against what the folder can take, and against what a tool would run.
func (x *exporter) permit(ctx context.Context, p *reconcile.Pair) reconcile.Verdict {
	name := x.full(p.Path)
	switch bothDirs := p.Local.IsDir() && p.Remote.IsDir(); {
	case p.Local.Unknown && x.unread[p.Path] != nil:
		return x.omit(failed(name, x.unread[p.Path]))
	case p.Local.Unknown:
		return reconcile.Refused // a directory above has been reported
	case x.local.IsLinked(p.Path) && bothDirs:
		return reconcile.Needless
	case x.local.IsLinked(p.Path):
		return x.omit(Omission{Path: name, Reason: "the repository is kept outside this folder"})
	case x.Trust != nil && x.Trust(p.Path):
		return reconcile.Allowed
	}
	var reason string
	if p.Action == reconcile.Delete || p.Replaces() {
		reason = x.guard.CheckRemoval(guarded(p.Path, p.Local.Entry))
	}
	if reason == "" && p.Action == reconcile.Copy {
		var verdict reconcile.Verdict
		var err error
		verdict, reason, err = x.checkCopy(ctx, p)
		if err != nil {
			return x.omit(failed(name, err))
		} else if verdict != reconcile.Refused {
			return verdict
		}
	}
	switch {
	case reason == "":
		return reconcile.Allowed
	case p.Action == reconcile.Delete && p.Local.IsDir():
		return reconcile.Allowed // it goes only if all that is in it does
	case p.Action == reconcile.Delete:
		reason = "the workspace has deleted it, but " + reason
	}
	return x.omit(Omission{Path: name, Reason: reason, Hint: grant.PathFlag("--trust", p.Path)})
}

func (x *exporter) checkCopy(ctx context.Context, p *reconcile.Pair) (_ reconcile.Verdict, reason string, err error) {
	e, file := p.Remote.Entry, guarded(p.Path, p.Remote.Entry)
	content := sync.OnceValues(func() ([]byte, error) {
		if e.Size > maxCompared {
			return nil, invalid("it is too large to check for what git would run")
		}
		var b bytes.Buffer
		err := x.session.Copy(ctx, &b, *e, 0, -1)
		return b.Bytes(), err
	})
	reason, err = x.guard.Check(file, content)
	switch {
	case err != nil || reason == "":
		return reconcile.Allowed, "", err
	case p.Remote.IsDir() && p.Local.IsDir(), p.Local.IsFile() && x.sameContent(p, content):
		return reconcile.Needless, "", nil
	case p.Remote.IsDir() && p.Local.Entry == nil && !x.guard.Completes(file):
		return reconcile.Allowed, "", nil
	}
	return reconcile.Refused, reason, nil
}

// sameContent reports whether a tool would find the same on both sides.
func (x *exporter) sameContent(p *reconcile.Pair, content func() ([]byte, error)) bool {
	const executable = 0o100
	e, have := p.Remote.Entry, p.Local.Entry
	if reconcile.LookAlike(e, have) {
		return true
	}
	if e.Type() != api.TypeFile || have.Type() != api.TypeFile || e.Size != have.Size || (e.Perm()^have.Perm())&executable != 0 {
		return false
	}
	theirs, err := content()
	if err != nil {
		return false
	}
	ours, err := x.root.ReadFile(p.Path)
	return err == nil && bytes.Equal(ours, theirs)
}
