package mcp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
)

type listInput struct {
	Path      string `json:"path,omitempty" jsonschema:"the directory; by default the root"`
	After     string `json:"after,omitempty" jsonschema:"the next_after of the reply that this call continues"`
	Artifacts bool   `json:"artifacts,omitempty" jsonschema:"list only artifacts, at any depth, with their media types and digests"`
}

type listing struct {
	Entries   []entry `json:"entries"`
	NextAfter string  `json:"next_after,omitempty" jsonschema:"set if the list was cut: pass it as after for more"`
}

type entry struct {
	Path      string `json:"path" jsonschema:"a directory's ends with a slash"`
	Size      int64  `json:"size,omitempty"`
	Link      string `json:"link,omitempty" jsonschema:"the target of a symbolic link"`
	MediaType string `json:"media_type,omitempty"`
	SHA256    string `json:"sha256,omitempty"`
}

func (w *workspace) list(ctx context.Context, in listInput) (listing, error) {
	session, dir, err := w.at(ctx, cmp.Or(in.Path, "/"))
	if err != nil {
		return listing{}, err
	}
	fetch := files
	if in.Artifacts {
		fetch = artifacts
	}
	all, err := fetch(ctx, session, dir)
	slices.SortFunc(all, func(a, b entry) int { return strings.Compare(a.Path, b.Path) })
	out, left := listing{Entries: []entry{}}, budget(maxReply)
	for _, e := range all {
		if e.Path <= in.After {
			continue
		}
		if !fits(&left, e) && len(out.Entries) > 0 {
			out.NextAfter = out.Entries[len(out.Entries)-1].Path
			break
		}
		out.Entries = append(out.Entries, e)
	}
	return out, err
}

func files(ctx context.Context, session *transfer.Session, dir string) (all []entry, _ error) {
	tree, err := session.ListDir(ctx, dir, false)
	for _, e := range tree.Entries {
		if e.Type() == api.TypeDir {
			e.Path += "/"
		}
		all = append(all, entry{Path: e.Path, Size: e.Size, Link: e.Target})
	}
	return all, err
}

func artifacts(ctx context.Context, session *transfer.Session, dir string) (all []entry, _ error) {
	found, err := session.Artifacts(ctx)
	for _, a := range found {
		if dir == "" || strings.HasPrefix(a.Path, dir+"/") {
			all = append(all, entry{Path: a.Path, Size: a.Size, MediaType: a.MediaType, SHA256: a.SHA256})
		}
	}
	return all, err
}

type searchInput struct {
	Pattern    string `json:"pattern,omitempty" jsonschema:"in RE2 syntax, tried on each line"`
	Glob       string `json:"glob,omitempty" jsonschema:"which files, such as src/**/*.go; with no slash it applies at any depth"`
	IgnoreCase bool   `json:"ignore_case,omitempty"`
}

type searchResult struct {
	Matches []api.Match `json:"matches" jsonschema:"of a line over 512 bytes, text is the part around the match"`
	Cut     bool        `json:"cut,omitempty" jsonschema:"there is more: narrow the pattern or the glob"`
}

var errEnough = errors.New("no more is wanted")

func (w *workspace) search(ctx context.Context, in searchInput) (searchResult, error) {
	out, left := searchResult{Matches: []api.Match{}}, budget(maxReply)
	err := w.opened.Search(ctx, api.SearchRequest{Pattern: in.Pattern, Glob: in.Glob, IgnoreCase: in.IgnoreCase}, func(m api.Match) error {
		m.Version = "" // a change must be based on a version that the read tool returned
		out.Cut = m.Truncated || !fits(&left, m)
		if out.Cut {
			return errEnough
		}
		out.Matches = append(out.Matches, m)
		return nil
	})
	if out.Cut {
		err = nil
	}
	slices.SortStableFunc(out.Matches, func(a, b api.Match) int { return strings.Compare(a.Path, b.Path) })
	return out, err
}
