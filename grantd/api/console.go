package api

import (
	"context"
	"net/http"
	"time"
)

// ConsoleLink signs a browser in to the console as the caller, once.
type ConsoleLink struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
}

// ConsoleLink returns a new link. On the local socket it leads to loopback, and otherwise to the address that was called.
func (c *Client) ConsoleLink(ctx context.Context) (ConsoleLink, error) {
	return call[ConsoleLink](ctx, c, "/v1/console/link", struct{}{})
}

// Through returns a client whose requests go to transport, which has to identify the caller.
func Through(transport http.RoundTripper) *Client {
	return &Client{addr: "this process", base: "http://grantd", http: &http.Client{Transport: transport}}
}

// AuthorsRequest names versions of files. Offsets are ignored.
type AuthorsRequest struct {
	Sources []Source `json:"sources"`
}

// MaxAuthors is how many versions one AuthorsRequest can name.
const MaxAuthors = 1000

// Author is the latest run that published a version of a file.
type Author struct {
	Path string `json:"path"`
	// Run is nil if the caller may not see it.
	Run *Run `json:"run,omitempty"`
}

// Authors says who published versions of files. It leaves out paths that this run may not read, and versions that no run
// published, such as those of other tools.
func (r *RunClient) Authors(ctx context.Context, sources []Source) ([]Author, error) {
	return call[[]Author](ctx, r.c, r.path("authors"), AuthorsRequest{sources})
}
