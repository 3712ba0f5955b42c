package api

import "context"

// MaxOpened is the most files that a HintsRequest names.
const MaxOpened = 8

// HintsRequest asks what else was read by an earlier run that opened the same files.
type HintsRequest struct {
	// Opened are the files that the run has opened last, in order.
	Opened []string `json:"opened"`
}

// Hints are the files that one earlier run opened, in order, as far as the asking run may read them. They may be gone.
type Hints struct {
	Paths []string `json:"paths,omitempty"`
}

// Hints returns no paths if no earlier run is like this one.
func (r *RunClient) Hints(ctx context.Context, req HintsRequest) (Hints, error) {
	return call[Hints](ctx, r.c, r.path("hints"), req)
}
