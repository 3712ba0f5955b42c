package transfer

import (
	"context"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
)

// MaxCompared is the size of the largest file whose content Compare fetches.
const MaxCompared = 2 << 20

// comparedPerCall bounds Compare's memory, at twice MaxCompared for each.
const comparedPerCall = 32

// Comparison is a held change with the content on both sides of it. A link's content is its target.
type Comparison struct {
	api.HeldChange
	// Old is what the bucket has now, and New what applying the change would put there.
	Old, New []byte
	// TooLarge is set, and the content left out, if either side is larger than MaxCompared.
	TooLarge bool
}

// Compare passes each of changes, in order, to each. The session's run must have the holding run as its View.
func (s *Session) Compare(ctx context.Context, changes []api.HeldChange, each func(Comparison) error) error {
	for part := range slices.Chunk(changes, comparedPerCall) {
		comparisons := make([]Comparison, len(part))
		var batch []api.Range
		var into []*[]byte
		want := func(e api.Entry, content *[]byte) {
			switch {
			case e.Type() == api.TypeSymlink:
				*content = []byte(e.Target)
			case !isDir(e) && e.Size > 0:
				batch = append(batch, api.Range{Source: api.Source{Path: e.Path, Version: e.Version}, Size: e.Size})
				into = append(into, content)
			}
		}
		for i, change := range part {
			c := &comparisons[i]
			c.HeldChange = change
			put := change.Op == api.OpPut
			c.TooLarge = put && change.Size > MaxCompared || change.Current != nil && change.Current.Size > MaxCompared
			if !c.TooLarge && put {
				want(change.Entry, &c.New)
			}
			if !c.TooLarge && change.Current != nil {
				want(*change.Current, &c.Old)
			}
		}
		err := s.Read(ctx, batch, func(i int, data []byte, failure error) error {
			if failure != nil {
				return failure
			}
			*into[i] = slices.Clone(data)
			return nil
		})
		if err != nil {
			return err
		}
		for _, c := range comparisons {
			if err := each(c); err != nil {
				return err
			}
		}
	}
	return nil
}
