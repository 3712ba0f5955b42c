package transfer

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Import copies a local directory into the workspace, as one cut. It replaces files and deletes nothing. If some of
// the directory did not reach the workspace, the tally comes with ErrUnpublished.
func (s *Session) Import(ctx context.Context, dir *os.Root, o Options) (Tally, error) {
	scan := scanner{Options: o, workspace: s.claims.Workspace}
	var tree Tree
	var top api.Entry
	var locals []*local
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		tree, err = s.List(groupCtx, o.Prefix, true)
		return err
	})
	group.Go(func() (err error) {
		top, err = s.statForWrite(groupCtx, o.Prefix)
		return err
	})
	group.Go(func() (err error) {
		locals, err = scan.scan(groupCtx, dir, "")
		return err
	})
	if err := group.Wait(); err != nil {
		return Tally{}, err
	}
	if top.Path != "" && !isDir(top) {
		return Tally{}, invalid("cannot import into %s: it is not a directory", shown(o.Prefix))
	}
	plan := importPlan{
		rules: s.rules, force: o.Force, stored: byPath(tree.Entries), occupied: map[string]bool{},
		tally: Tally{Run: s.ID(), Omitted: scan.omitted},
	}
	for _, e := range tree.Entries {
		plan.occupied[parent(e.Path)] = true
	}
	plan.addAll(locals)
	tally := plan.tally
	slices.SortFunc(tally.Omitted, func(a, b Omission) int { return strings.Compare(a.Path, b.Path) })
	if err := s.record(ctx, tally.Omitted...); err != nil {
		return Tally{}, err
	}

	written, err := s.commit(ctx, slices.Concat(plan.created, plan.replaced, plan.dirs), o.Progress,
		func(c api.Change, w io.Writer, buf []byte) error {
			return sendFile(dir, below(o.Prefix, c.Path), c, w, buf)
		})
	for _, w := range written {
		if w.Op != api.OpPut {
			continue
		}
		tally.Files++
		tally.Bytes += w.Size
		if w.Outcome != api.Published {
			tally.Held++
		}
	}
	if err == nil && tally.Missing() > 0 {
		err = fmt.Errorf("some of %s was %w", dir.Name(), ErrUnpublished)
	}
	return tally, err
}

func sendFile(dir *os.Root, name string, c api.Change, w io.Writer, buf []byte) error {
	// O_NONBLOCK, in case a FIFO has taken the file's place since the scan.
	f, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	content := Content{file: f, was: api.Entry{Size: c.Size(), Attr: c.Attr}}
	return content.send(w, buf)
}

// below returns path relative to dir, which holds it.
func below(dir, path string) string { return strings.TrimPrefix(path, dir+"/") }

// importPlan works out the changes that make the workspace hold a local tree.
type importPlan struct {
	rules *grant.Rules
	force bool
	// stored is what the workspace has, and occupied says which of its directories are not empty.
	stored   map[string]api.Entry
	occupied map[string]bool

	created, replaced, dirs []api.Change
	tally                   Tally
}

// addAll reports whether any of locals will be in the workspace.
func (p *importPlan) addAll(locals []*local) (kept bool) {
	for _, l := range locals {
		kept = p.add(l) || kept
	}
	return kept
}

func (p *importPlan) add(l *local) (kept bool) {
	stored, exists := p.stored[l.Path]
	switch {
	case exists && isDir(stored) && !isDir(l.Entry):
		return p.omit(Omission{Path: l.Path, Reason: "the workspace has a directory of that name"})
	case exists && !isDir(stored) && isDir(l.Entry):
		return p.omit(Omission{Path: l.Path, Reason: "the workspace has a file of that name"})
	case p.rules.Scratch(l.Path):
		return p.omit(Omission{Path: l.Path, Reason: "the grant makes it scratch", Expected: true})
	case isDir(l.Entry):
		return p.addDir(l, stored, exists)
	case exists && !p.force && unchanged(l.Entry, stored):
		p.tally.Unchanged++
		return true
	}
	action := grant.Write
	if l.Type() == api.TypeSymlink {
		action = grant.Symlink
	}
	if d := p.rules.Check(action, l.Path, false); !d.Allowed {
		return p.omit(refusal(action, l.Path, d))
	}
	change := api.Change{
		Op: api.OpPut, Path: l.Path, Base: stored.Version, Attr: l.Attr, Content: inline(l.Size), Target: l.Target,
	}
	if exists {
		p.replaced = append(p.replaced, change)
	} else {
		p.created = append(p.created, change)
	}
	return true
}

func (p *importPlan) addDir(l *local, stored api.Entry, exists bool) (kept bool) {
	filled := p.addAll(l.children) || p.occupied[l.Path]
	switch d := p.rules.Check(grant.Write, l.Path, false); {
	case exists && unchanged(l.Entry, stored):
	case d.Allowed:
		p.dirs = append(p.dirs, api.Change{Op: api.OpMkdir, Path: l.Path, Attr: l.Attr, Empty: !filled})
	case !exists && len(l.children) == 0:
		return p.omit(refusal(grant.Write, l.Path, d))
	default:
		// The directory itself may not be written. Its files either may be, or have been reported one by one.
		return filled || exists
	}
	return true
}

func (p *importPlan) omit(o Omission) (kept bool) {
	p.tally.Omitted = append(p.tally.Omitted, o)
	return false
}
