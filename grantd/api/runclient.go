package api

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/grantfs/grantfs/grantd/receipt"
)

// RunClient makes calls as one run. Only the caller that started the run may use it.
type RunClient struct {
	c    *Client
	id   string
	asOf *int64
}

// As returns a client that acts as the run with that id.
func (c *Client) As(run string) *RunClient { return &RunClient{c: c, id: run} }

// AsOf returns a client whose listings leave out the cuts that other runs ended after the heartbeat with that Seq.
func (r *RunClient) AsOf(seq int64) *RunClient { return &RunClient{c: r.c, id: r.id, asOf: &seq} }

// ID returns the run's id.
func (r *RunClient) ID() string { return r.id }

func (r *RunClient) path(verb string) string { return "/v1/runs/" + url.PathEscape(r.id) + "/" + verb }

// List streams directory listings.
func (r *RunClient) List(ctx context.Context, req ListRequest, each func(Listing) error) error {
	req.AsOf = cmp.Or(req.AsOf, r.asOf)
	resp, err := post(ctx, r.c, r.path("list"), req)
	if err != nil {
		return err
	}
	return readLines(resp, each)
}

// Stat returns the entries among paths that exist and that the grant shows.
func (r *RunClient) Stat(ctx context.Context, paths ...string) ([]Entry, error) {
	return call[[]Entry](ctx, r.c, r.path("stat"), StatRequest{Paths: paths, AsOf: r.asOf})
}

// Read calls each once for every range, in any order, with its bytes or its own failure. data is valid only during
// the call.
func (r *RunClient) Read(ctx context.Context, ranges []Range, each func(index int, data []byte, failure error) error) error {
	return r.ReadInto(ctx, ranges, nil, each)
}

// ReadInto is Read with data at the start of buf, as long as every range fits there.
func (r *RunClient) ReadInto(ctx context.Context, ranges []Range, buf []byte, each func(index int, data []byte, failure error) error) error {
	resp, err := post(ctx, r.c, r.path("read"), ReadRequest{Ranges: ranges})
	if err != nil {
		return err
	}
	return readFrames(resp, ranges, buf, each)
}

// Reach fails with CodeDenied if the store has no such bucket, or bars grantd from the run's workspace.
func (r *RunClient) Reach(ctx context.Context) error {
	_, err := call[struct{}](ctx, r.c, r.path("reach"), struct{}{})
	return err
}

// Pin keeps versions in history, so that they outlast a write by someone else.
func (r *RunClient) Pin(ctx context.Context, sources []Source) error {
	_, err := call[struct{}](ctx, r.c, r.path("pin"), PinRequest{Sources: sources})
	return err
}

// Report hands over the node's events. grantd ignores those whose numbers it already has.
func (r *RunClient) Report(ctx context.Context, events []receipt.Event) error {
	_, err := call[struct{}](ctx, r.c, r.path("events"), events)
	return err
}

// Finish ends the run. It may be repeated.
func (r *RunClient) Finish(ctx context.Context, exit receipt.Exit) error {
	_, err := call[struct{}](ctx, r.c, r.path("finish"), exit)
	return err
}

// NoticeKind says what a notice announces.
type NoticeKind string

// The kinds of notice.
const (
	NoticeHeartbeat NoticeKind = "heartbeat" // sent at once, after the notices of a cut, and every second
	NoticeRevoked   NoticeKind = "revoked"   // the grant or an ancestor was revoked
	NoticeGrant     NoticeKind = "grant"     // Token replaces the grant, which was extended or widened
	NoticeChanged   NoticeKind = "changed"   // another run published Paths, all of which this run may see
)

// Notice tells a run about a change. Seq is where to resume after it.
type Notice struct {
	Seq   int64      `json:"seq"`
	Kind  NoticeKind `json:"kind"`
	Token string     `json:"token,omitempty"`
	Paths []string   `json:"paths,omitempty"`
}

// Watch streams the notices after seq until ctx ends or the connection fails.
func (r *RunClient) Watch(ctx context.Context, seq int64, each func(Notice) error) error {
	resp, err := r.c.send(ctx, http.MethodGet, r.path("watch")+"?after="+strconv.FormatInt(seq, 10), nil)
	if err != nil {
		return err
	}
	return readLines(resp, each)
}
