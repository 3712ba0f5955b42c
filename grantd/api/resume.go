package api

import (
	"cmp"
	"context"
)

// ResumableRead is a read of many ranges that takes several attempts if grantd or the store is away.
type ResumableRead struct {
	client  *RunClient
	ranges  []Range
	arrived []bool
}

// NewResumableRead prepares a read. It makes no request.
func (r *RunClient) NewResumableRead(ranges []Range) *ResumableRead {
	return &ResumableRead{client: r, ranges: ranges, arrived: make([]bool, len(ranges))}
}

// Missing returns the indexes of the ranges that no attempt has answered yet.
func (r *ResumableRead) Missing() []int {
	var missing []int
	for i, arrived := range r.arrived {
		if !arrived {
			missing = append(missing, i)
		}
	}
	return missing
}

// Attempt is ReadInto for the missing ranges. Over all attempts, each is called once for a range: with its bytes, or
// with a failure that trying again will not cure. Any other failure is returned, for the caller to retry.
func (r *ResumableRead) Attempt(ctx context.Context, buf []byte, each func(index int, data []byte, failure error) error) error {
	missing := r.Missing()
	if len(missing) == 0 {
		return nil
	}
	ranges := make([]Range, len(missing))
	for i, index := range missing {
		ranges[i] = r.ranges[index]
	}
	var away error
	err := r.client.ReadInto(ctx, ranges, buf, func(i int, data []byte, failure error) error {
		if CodeOf(failure) == CodeUnavailable {
			away = failure
			return nil
		}
		r.arrived[missing[i]] = true
		return each(missing[i], data, failure)
	})
	return cmp.Or(err, away)
}
