// Package diff lists what a run or a fork has changed, and fetches both sides of each change.
package diff

import (
	"cmp"
	"context"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// MaxCompared is the size of the largest file that is compared line by line.
	MaxCompared = 2 << 20
	// MaxPatched is the size of the largest file in a patch.
	MaxPatched = 64 << 20

	// FilesPerCall and bytesPerCall bound the memory for whole files that are fetched together.
	FilesPerCall = 64
	bytesPerCall = FilesPerCall * MaxCompared
)

// Difference is a change that a run has published or holds. Before a held one is the version that it was
// made from or, if that is gone, what the bucket has now.
type Difference struct {
	api.Effect
	// Held, if set, is why the change is held. Conflict says that someone else has changed the file since.
	Held     string `json:"held,omitempty"`
	Conflict bool   `json:"conflict,omitempty"`
}

// Incomplete reports whether the change is a held file that lacks some of its bytes.
func (d Difference) Incomplete() bool { return d.After != nil && d.After.Incomplete }

// Made returns a change that was published, or went into a fork, as a difference.
func Made(e api.Effect) Difference {
	if e.InFork {
		return Difference{Effect: e, Held: receipt.InFork}
	}
	return Difference{Effect: e}
}

// Held returns a held change as a difference.
func Held(c api.HeldChange) Difference {
	d := Difference{Effect: api.Effect{Path: c.Path, Before: cmp.Or(c.Original, c.Current), SHA256: c.SHA256, Capture: c.Capture}, Held: c.Reason}
	switch c.Op {
	case api.OpRmdir:
		d.Before = &api.Entry{Path: c.Path, Attr: api.Attr{Mode: api.TypeDir}}
	case api.OpPut, api.OpMkdir:
		d.After = &c.Entry
	case api.OpDelete:
	}
	d.Conflict = c.Current == nil && c.Op == api.OpPut && c.Base != "" || c.Current != nil && c.Current.Version != c.Base
	return d
}

// List returns what another run has published at or below paths, and then what it holds there, as far as the client's
// grant reads. No path means all.
func List(ctx context.Context, client *api.RunClient, run string, paths []string) (all []Difference, _ error) {
	published, err := client.Published(ctx, api.Selection{Run: run, Paths: paths})
	if err != nil {
		return nil, err
	}
	for _, e := range published {
		all = append(all, Made(e))
	}
	held, err := client.Held(ctx, api.HeldRequest{Run: run, Paths: paths})
	for _, c := range held {
		all = append(all, Held(c))
	}
	return all, err
}

// Comparison is a difference with the content on both sides of it. A link's content is its target.
type Comparison struct {
	Difference
	Old, New []byte
	// TooLarge is set, and the content left out, if either side is larger than was asked for. Gone is set if history no
	// longer has a side.
	TooLarge, Gone bool
}

// Reader reads ranges, as api.RunClient does.
type Reader interface {
	Read(ctx context.Context, ranges []api.Range, each func(index int, data []byte, failure error) error) error
}

// Compare passes each of differences, in order, to each. The reader's run must have the run that made them as its View.
func Compare(ctx context.Context, r Reader, differences []Difference, each func(Comparison) error) error {
	return CompareUpTo(ctx, r, differences, MaxCompared, each)
}

// CompareUpTo is Compare for files of up to limit bytes.
func CompareUpTo(ctx context.Context, r Reader, differences []Difference, limit int64, each func(Comparison) error) error {
	tooLarge := func(e *api.Entry) bool { return e != nil && e.Size > limit }
	for len(differences) > 0 {
		part := differences[:fitting(differences, limit)]
		differences = differences[len(part):]
		sides := make([]*api.Entry, 2*len(part))
		for i, d := range part {
			if !tooLarge(d.Before) && !tooLarge(d.After) {
				sides[2*i], sides[2*i+1] = d.Before, d.After
			}
		}
		contents, gone, err := ReadWhole(ctx, r, sides)
		if err != nil {
			return err
		}
		for i, d := range part {
			c := Comparison{
				Difference: d, Old: contents[2*i], New: contents[2*i+1],
				TooLarge: tooLarge(d.Before) || tooLarge(d.After), Gone: gone[2*i] || gone[2*i+1],
			}
			if err := each(c); err != nil {
				return err
			}
		}
	}
	return nil
}

// fitting returns how many of differences one call may fetch, which is at least one.
func fitting(differences []Difference, limit int64) int {
	var size int64
	for i, d := range differences {
		for _, e := range []*api.Entry{d.Before, d.After} {
			if e != nil && e.Size <= limit {
				size += e.Size
			}
		}
		if i == FilesPerCall/2 || i > 0 && size > bytesPerCall {
			return i
		}
	}
	return len(differences)
}

// ReadWhole returns, from one call, the content of each small file or link, and whether its version is gone. It passes
// over nil.
func ReadWhole(ctx context.Context, r Reader, files []*api.Entry) (contents [][]byte, gone []bool, err error) {
	contents, gone = make([][]byte, len(files)), make([]bool, len(files))
	var batch []api.Range
	var indexes []int
	for i, e := range files {
		switch {
		case e == nil || e.Type() == api.TypeDir:
		case e.Type() == api.TypeSymlink:
			contents[i] = []byte(e.Target)
		case e.Size > 0:
			batch = append(batch, api.Range{Source: api.Source{Path: e.Path, Version: e.Version}, Size: e.Size})
			indexes = append(indexes, i)
		}
	}
	err = r.Read(ctx, batch, func(i int, data []byte, failure error) error {
		contents[indexes[i]] = slices.Clone(data)
		if api.CodeOf(failure) == api.CodeStale {
			gone[indexes[i]], failure = true, nil
		}
		return failure
	})
	return contents, gone, err
}
