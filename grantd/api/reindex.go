package api

import "context"

// ReindexRequest names the directory to reindex, or "" for the whole workspace.
type ReindexRequest struct {
	Dir string `json:"dir,omitempty"`
}

// Reindexed is the outcome for some of the files and directories that the grant shows.
type Reindexed struct {
	Checked int `json:"checked"`
	// Changed are those whose metadata said something else than the index, as they are shown now.
	Changed []Entry `json:"changed,omitempty"`
	// Refused are paths that need correcting and that the grant may not change.
	Refused []string `json:"refused,omitempty"`
}

// Reindex takes modes, times and links from the objects' own metadata, and streams its progress.
func (r *RunClient) Reindex(ctx context.Context, req ReindexRequest, each func(Reindexed) error) error {
	resp, err := post(ctx, r.c, r.path("reindex"), req)
	if err != nil {
		return err
	}
	return readLines(resp, each)
}
