package transfer

import (
	"context"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
)

// Reindex has grantd take the attributes of all that is below dir from the objects' metadata. The result is sorted by path.
func (s *Session) Reindex(ctx context.Context, dir string) (total api.Reindexed, err error) {
	if top, err := s.Stat(ctx, dir); err != nil {
		return total, err
	} else if !isDir(top) {
		return total, invalid("cannot reindex %s: it is not a directory", shown(dir))
	}
	err = s.retry(ctx, func(ctx context.Context, moved func(int64)) error {
		// A new attempt checks everything again, and finds right what an earlier one changed.
		total.Checked, total.Refused = 0, nil
		return s.run.Reindex(ctx, api.ReindexRequest{Dir: dir}, func(some api.Reindexed) error {
			moved(int64(some.Checked))
			total.Checked += some.Checked
			total.Changed = append(total.Changed, some.Changed...)
			total.Refused = append(total.Refused, some.Refused...)
			return nil
		})
	})
	slices.SortFunc(total.Changed, func(a, b api.Entry) int { return strings.Compare(a.Path, b.Path) })
	slices.Sort(total.Refused)
	return total, err
}
