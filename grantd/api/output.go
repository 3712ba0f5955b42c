package api

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
)

// MaxOutput is how much of a run's output is kept, by OutputPiece.Cost. The oldest goes first.
const MaxOutput = 4 << 20

// Stream names one of a process's two outputs. All that goes to a terminal is Stdout.
type Stream string

// The streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// OutputPiece is bytes that a run wrote to one stream.
type OutputPiece struct {
	// Offset counts what the run wrote before, to any stream. Where it skips, output was dropped.
	Offset int64  `json:"offset"`
	Stream Stream `json:"stream,omitempty"`
	// Container is empty unless the run is a pod.
	Container string `json:"container,omitempty"`
	Data      []byte `json:"data,omitempty"`
}

// End returns the offset of what follows the piece.
func (p OutputPiece) End() int64 { return p.Offset + int64(len(p.Data)) }

// Cost returns the piece's size with that of its description, so that tiny pieces cannot pass a limit many times over.
func (p OutputPiece) Cost() int { return len(p.Data) + len(p.Container) + 64 }

// From returns the piece without its bytes before an offset.
func (p OutputPiece) From(offset int64) OutputPiece {
	skipped := min(max(offset-p.Offset, 0), int64(len(p.Data)))
	p.Offset, p.Data = p.Offset+skipped, p.Data[skipped:]
	return p
}

// Continues reports whether the piece could be appended to an earlier one.
func (p OutputPiece) Continues(earlier OutputPiece) bool {
	return p.Offset == earlier.End() && p.Stream == earlier.Stream && p.Container == earlier.Container
}

// KeepOutput hands over pieces of the run's output, in order. grantd ignores the bytes that it already has.
func (r *RunClient) KeepOutput(ctx context.Context, pieces []OutputPiece) error {
	_, err := call[struct{}](ctx, r.c, r.path("output"), pieces)
	return err
}

// Output streams what is kept of a run's output, from an offset on. With follow it goes on until the run has ended, and
// once it has connected it outlasts any outage of grantd. The caller must be able to see the run's capture.
func (c *Client) Output(ctx context.Context, run string, from int64, follow bool, each func(OutputPiece) error) error {
	return resume(ctx, func(connected func()) error {
		query := url.Values{"from": {strconv.FormatInt(from, 10)}, "follow": {strconv.FormatBool(follow)}}
		resp, err := c.send(ctx, http.MethodGet, c.As(run).path("output")+"?"+query.Encode(), nil)
		if err != nil {
			return err
		}
		if follow {
			connected()
		}
		return readLines(resp, func(p OutputPiece) error {
			if len(p.Data) == 0 { // a heartbeat
				return nil
			}
			from = p.End()
			return each(p)
		})
	})
}
