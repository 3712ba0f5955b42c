package api

import "context"

// Limits on one search.
const (
	DefaultMatches = 1000
	MaxMatches     = 100_000
	MaxPatternSize = 4096
	// MaxSearched is how many bytes of content are read before the search stops.
	MaxSearched = 4 << 30
	// MaxMatchText is how many bytes of a line are returned.
	MaxMatchText = 512
)

// SearchRequest looks for readable files by name and by content.
type SearchRequest struct {
	// Pattern is a regular expression (RE2) that is tried on each line. If it is empty, each file is one match.
	Pattern    string `json:"pattern,omitempty"`
	IgnoreCase bool   `json:"ignore_case,omitempty"`
	// Glob selects the files. With no slash it applies at any depth; if it is empty, all are searched.
	Glob string `json:"glob,omitempty"`
	// Limit is the most matches to return. The default is DefaultMatches.
	Limit int `json:"limit,omitempty"`
}

// Match is a matching line or file. Files come in any order, and the lines of each in theirs.
type Match struct {
	Path    string `json:"path,omitempty"`
	Version string `json:"version,omitempty"`
	// Line counts from 1. Text is the line, or of a long one the part around the match.
	Line int    `json:"line,omitempty"`
	Text string `json:"text,omitempty"`
	// Binary marks the one match, with no line, of a file that is not text.
	Binary bool `json:"binary,omitempty"`
	// Truncated marks a last item that is no match. It says that the search stopped at a limit with more to do.
	Truncated bool `json:"truncated,omitempty"`
}

// Search streams matches.
func (r *RunClient) Search(ctx context.Context, req SearchRequest, each func(Match) error) error {
	resp, err := post(ctx, r.c, r.path("search"), req)
	if err != nil {
		return err
	}
	return readLines(resp, each)
}
