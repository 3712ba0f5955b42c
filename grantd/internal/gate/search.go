package gate

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Small files are searched in batches, so that packs and parallel requests serve them.
const (
	batchFiles = 1024
	batchBytes = 64 << 20
	chunkBytes = index.PackSize
)

// Search calls each, never concurrently, for the matches among the files that the run can read. Links are matched by
// name, and never followed.
func (g *Gate) Search(ctx context.Context, run *Run, req api.SearchRequest, each func(api.Match) error) error {
	if err := checkCount(req.Limit, api.MaxMatches, "matches as its limit"); err != nil {
		return err
	}
	s := &searching{Gate: g, run: run, each: each, matchesLeft: req.Limit, bytesLeft: api.MaxSearched}
	if req.Limit <= 0 {
		s.matchesLeft = api.DefaultMatches
	}
	var err error
	if s.pattern, err = compilePattern(req); err != nil {
		return err
	}
	filters, err := globFilter(run, req.Glob)
	if err != nil {
		return err
	}
	sight, err := g.sightOf(ctx, run, filters...)
	if err != nil {
		return err
	}
	scout := g.scout(sight)
	scout.filesOnly = true
	err = g.list(ctx, run, scout, api.ListRequest{Dirs: []string{""}, Ahead: api.Everything}, func(l api.Listing) error {
		for _, e := range l.Entries {
			if err := s.consider(ctx, e); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = s.flush(ctx)
	}
	if errors.Is(err, errLimit) {
		return each(api.Match{Truncated: true})
	}
	return err
}

var errLimit = errors.New("the search has reached a limit")

// globFilter makes a glob into a grant that reads only what it matches, so that the listing skips the rest unseen.
func globFilter(run *Run, glob string) ([]*eye, error) {
	if glob == "" {
		return nil, nil
	}
	if !strings.Contains(glob, "/") {
		glob = "**/" + glob
	}
	// A filter hides nothing from anyone, so its spaces and commas are taken as they come.
	if clean, err := grant.CleanPath(glob); err == nil && !strings.HasPrefix(glob, "!") {
		glob = grant.TypedPattern(clean)
	}
	filter, err := ownRun(run.Claims.Workspace, grant.Scope{Read: []string{glob}, Mode: grant.ReadOnly})
	if err != nil {
		return nil, &api.Error{Code: api.CodeInvalid, Message: "cannot search: " + err.Error()}
	}
	return []*eye{{Run: filter}}, nil
}

// searching is one call of Search.
type searching struct {
	*Gate
	run     *Run
	pattern *expression
	each    func(api.Match) error

	matchesLeft int
	bytesLeft   int64
	batch       []api.Range
	batchSize   int64
}

func (s *searching) report(m api.Match) error {
	if s.matchesLeft--; s.matchesLeft < 0 {
		return errLimit
	}
	return s.each(m)
}

func (s *searching) consider(ctx context.Context, e api.Entry) error {
	file := api.Range{Source: api.Source{Path: e.Path, Version: e.Version}, Size: e.Size}
	switch {
	case e.Type() == api.TypeDir:
		return nil
	case s.pattern == nil:
		return s.report(api.Match{Path: e.Path, Version: e.Version})
	case e.Type() != api.TypeFile || e.Size == 0:
		return nil
	case e.Size > chunkBytes:
		return grep(s.pattern, file, &chunkReader{ctx: ctx, searching: s, rest: file}, s.report)
	}
	if err := s.charge(ctx, e.Size); err != nil {
		return err
	}
	s.batch, s.batchSize = append(s.batch, file), s.batchSize+e.Size
	if len(s.batch) < batchFiles && s.batchSize < batchBytes {
		return nil
	}
	return s.flush(ctx)
}

// charge counts bytes that are about to be read. Past the limit it searches what has been paid for, and ends.
func (s *searching) charge(ctx context.Context, size int64) error {
	if s.bytesLeft -= size; s.bytesLeft >= 0 {
		return nil
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	return errLimit
}

func (s *searching) flush(ctx context.Context) error {
	batch := s.batch
	s.batch, s.batchSize = nil, 0
	return s.Read(ctx, s.run, api.ReadRequest{Ranges: batch}, func(i int, data []byte, failure *api.Error) error {
		if failure != nil {
			return failure
		}
		if !s.pattern.mayMatch(data) {
			return nil
		}
		return grep(s.pattern, batch[i], bytes.NewReader(data), s.report)
	})
}

// chunkReader reads a large file through the gate.
type chunkReader struct {
	*searching
	ctx   context.Context
	rest  api.Range
	chunk bytes.Buffer
}

func (c *chunkReader) Read(p []byte) (int, error) {
	if c.chunk.Len() == 0 {
		if c.rest.Size == 0 {
			return 0, io.EOF
		}
		next := api.Range{Source: c.rest.Source, Size: min(c.rest.Size, chunkBytes)}
		if err := c.charge(c.ctx, next.Size); err != nil {
			return 0, err
		}
		err := c.Gate.Read(c.ctx, c.run, api.ReadRequest{Ranges: []api.Range{next}}, func(_ int, data []byte, failure *api.Error) error {
			if failure != nil {
				return failure
			}
			c.chunk.Write(data)
			return nil
		})
		if err != nil {
			return 0, err
		}
		c.rest.Offset, c.rest.Size = c.rest.Offset+next.Size, c.rest.Size-next.Size
	}
	return c.chunk.Read(p)
}
