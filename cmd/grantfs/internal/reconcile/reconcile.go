// Package reconcile decides what an import or an export does with each path, from what the folder has, what the
// workspace has, and their baseline. It reads and writes nothing.
//
// A transfer carries the changes of its source, keeps those of its destination, and has a conflict where both changed.
package reconcile

import (
	"path"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/baseline"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
	"github.com/grantfs/grantfs/grantd/api"
)

// Direction is which way a transfer goes.
type Direction int

// The directions.
const (
	Import Direction = iota
	Export
)

// Sides returns the names of the source and the destination.
func (d Direction) Sides() (source, destination string) {
	if d == Import {
		return "the folder", "the workspace"
	}
	return "the workspace", "the folder"
}

// Action is what becomes of a path at the destination.
type Action int

const (
	// None leaves the path and its record as they are.
	None Action = iota
	// Agree means that both sides are equal already, which is to be recorded.
	Agree
	// Keep leaves a change that only the destination has.
	Keep
	// Copy replaces whatever is there. For a directory that exists, it sets the attributes.
	Copy
	// Delete removes a file, a link, or a directory that the plan has emptied.
	Delete
)

// Side is a path in the folder or in the workspace.
type Side struct {
	// Entry is nil if nothing is there, or if Unknown is set.
	Entry *api.Entry
	// Unknown is set if the transfer cannot see whether anything is there.
	Unknown bool
	// Digest is that of the content, if it has been read.
	Digest string

	change change
}

// IsDir reports whether a directory is there.
func (s *Side) IsDir() bool { return s.Entry != nil && s.Entry.Type() == api.TypeDir }

// IsFile reports whether a file or a link is there.
func (s *Side) IsFile() bool { return s.Entry != nil && !s.IsDir() }

// Pair is one path, relative to the folder, on both sides.
type Pair struct {
	Path          string
	Parent        *Pair
	Local, Remote Side
	// From and To are Local and Remote, in the order of the transfer.
	From, To *Side
	// Base is nil if the path has no record.
	Base *baseline.Record
	// Repository is the innermost one whose git directory has the path, and Part what it is there.
	Repository *Repository
	Part       gitdir.Part

	Action Action
	// Filled is set if the destination will have something below the path, and Altered if an entry right below it is
	// copied or deleted.
	Filled, Altered bool

	// conflict says why the action would lose something.
	conflict string
}

// Replaces reports whether the action puts a directory in the place of a file or a link, or the reverse.
func (p *Pair) Replaces() bool {
	return p.Action == Copy && p.To.Entry != nil && p.From.IsDir() != p.To.IsDir()
}

// Record notes that both sides now have the same content.
func (p *Pair) Record(local, remote *api.Entry, digest string) {
	p.Base = &baseline.Record{Path: p.Path, Local: baseline.LocalStamp(local), Remote: baseline.RemoteStamp(remote), Digest: digest}
}

// Plan has every path that a side or the baseline has. Fill it with Pair, and then call Link and Decide.
type Plan struct {
	Direction Direction
	// Pairs are sorted by Link, so that a directory comes before all that is in it.
	Pairs        []*Pair
	Repositories []*Repository

	byPath map[string]*Pair
}

// New returns an empty plan with room for about that many paths.
func New(d Direction, size int) *Plan {
	return &Plan{Direction: d, Pairs: make([]*Pair, 0, size), byPath: make(map[string]*Pair, size)}
}

// Find returns nil if the plan has no such path.
func (pl *Plan) Find(name string) *Pair { return pl.byPath[name] }

// Pair returns the pair of a path, which it adds with its parents if need be.
func (pl *Plan) Pair(name string) *Pair {
	p := pl.byPath[name]
	if p != nil {
		return p
	}
	p = &Pair{Path: name}
	p.From, p.To = &p.Local, &p.Remote
	if pl.Direction == Export {
		p.From, p.To = p.To, p.From
	}
	if slash := strings.LastIndexByte(name, '/'); slash > 0 {
		p.Parent = pl.Pair(name[:slash])
	}
	pl.byPath[name], pl.Pairs = p, append(pl.Pairs, p)
	return p
}

// Link sorts the pairs and finds the repositories. What is below an unknown local path becomes unknown.
func (pl *Plan) Link() {
	slices.SortFunc(pl.Pairs, func(a, b *Pair) int { return strings.Compare(a.Path, b.Path) })
	top := pl.repositoryAt("")
	for _, p := range pl.Pairs {
		p.Repository = top
		if p.Parent != nil {
			p.Local.Unknown = p.Local.Unknown || p.Parent.Local.Unknown
			p.Repository = p.Parent.Repository
		}
		if r := p.Repository; r != nil {
			p.Part = gitdir.PartOf(strings.TrimPrefix(p.Path, r.Path+"/"))
		}
		if (p.Local.IsDir() || p.Remote.IsDir()) && p.Part != gitdir.Private {
			if r := pl.repositoryAt(p.Path); r != nil {
				p.Repository, p.Part = r, gitdir.Other
			}
		}
		if p.Repository != nil {
			p.Repository.Pairs = append(p.Repository.Pairs, p)
		}
	}
}

// repositoryAt adds and returns the repository whose git directory is dir, or nil if neither side has one there.
func (pl *Plan) repositoryAt(dir string) *Repository {
	r := &Repository{Path: dir, atSource: true, atDestination: true}
	for _, mark := range gitdir.Marks {
		p := pl.Find(path.Join(dir, mark))
		if p == nil {
			return nil
		}
		r.atSource = r.atSource && (p.From.Entry != nil || p.From.Unknown)
		r.atDestination = r.atDestination && (p.To.Entry != nil || p.To.Unknown && p.Base != nil)
	}
	if !r.atSource && !r.atDestination {
		return nil
	}
	pl.Repositories = append(pl.Repositories, r)
	return r
}
