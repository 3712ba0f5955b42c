// Package search finds files by name and lines by content, among what a run can read. It reads through the view, so each
// file that it opens is checked and logged.
package search

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/view"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Small files are read in batches, so that packs and parallel requests serve them. Larger ones are read in chunks.
const (
	batchFiles = 1024
	batchBytes = 64 << 20
	chunkBytes = index.PackSize
)

var errLimit = errors.New("the search has reached a limit")

// Searcher serves all runs of one store.
type Searcher struct {
	view  *view.Viewer
	cores *fair.Limit
}

// New returns a searcher.
func New(v *view.Viewer) *Searcher { return &Searcher{v, fair.NewCores()} }

// Search calls each, never concurrently, for the matches among the files that the run can read. Links are matched by name,
// and never followed.
func (s *Searcher) Search(ctx context.Context, run *access.Run, req api.SearchRequest, each func(api.Match) error) error {
	if err := access.CheckCount(req.Limit, api.MaxMatches, "matches as its limit"); err != nil {
		return err
	}
	pattern, err := compilePattern(req)
	if err != nil {
		return err
	}
	narrower, err := globFilter(run, req.Glob)
	if err != nil {
		return err
	}
	q := &query{Searcher: s, run: run, pattern: pattern, each: each, matchesLeft: req.Limit, bytesLeft: api.MaxSearched}
	if req.Limit <= 0 {
		q.matchesLeft = api.DefaultMatches
	}
	err = s.view.Walk(ctx, run, narrower, func(e api.Entry) error { return q.add(ctx, e) })
	if err == nil {
		err = q.flush(ctx)
	}
	if errors.Is(err, errLimit) {
		return each(api.Match{Truncated: true})
	}
	return err
}

// globFilter makes a glob into a grant that reads only what it matches, so that the rest is not even listed.
func globFilter(run *access.Run, glob string) ([]*access.Run, error) {
	if glob == "" {
		return nil, nil
	}
	if !strings.Contains(glob, "/") {
		glob = "**/" + glob
	}
	// A grant refuses a pattern with spaces or commas, in case it hides less than it seems to. A filter hides nothing.
	if clean, err := grant.CleanPath(glob); err == nil && !strings.HasPrefix(glob, "!") {
		glob = grant.TypedPattern(clean)
	}
	filter, err := access.InternalRun(run.Claims.Workspace, grant.Scope{Read: []string{glob}, Mode: grant.ReadOnly})
	if err != nil {
		return nil, &api.Error{Code: api.CodeInvalid, Message: "cannot search: " + err.Error()}
	}
	return []*access.Run{filter}, nil
}

// query is one call of Search.
type query struct {
	*Searcher
	run *access.Run
	// pattern is nil for a search by name.
	pattern *expression
	each    func(api.Match) error

	matchesLeft int
	bytesLeft   int64
	batch       []api.Range
	batchSize   int64
}

func (q *query) report(m api.Match) error {
	if q.matchesLeft == 0 {
		return errLimit
	}
	q.matchesLeft--
	return q.each(m)
}

// add searches a file, or puts it in the batch.
func (q *query) add(ctx context.Context, e api.Entry) error {
	file := api.Range{Source: api.Source{Path: e.Path, Version: e.Version}, Size: e.Size}
	switch {
	case q.pattern == nil:
		return q.report(api.Match{Path: e.Path, Version: e.Version})
	case e.Type() != api.TypeFile || e.Size == 0:
		return nil
	case e.Size > chunkBytes:
		// With the batch empty, nothing in there asks for a second core.
		if err := q.flush(ctx); err != nil {
			return err
		}
		return q.cores.Do(ctx, func() error { return grep(q.pattern, file, &chunkReader{ctx: ctx, query: q, rest: file}, q.report) })
	}
	if err := q.charge(ctx, e.Size); err != nil {
		return err
	}
	q.batch = append(q.batch, file)
	q.batchSize += e.Size
	if len(q.batch) < batchFiles && q.batchSize < batchBytes {
		return nil
	}
	return q.flush(ctx)
}

// charge counts bytes that are about to be read. Past the limit it searches the batch so far, and ends the search.
func (q *query) charge(ctx context.Context, size int64) error {
	q.bytesLeft -= size
	if q.bytesLeft >= 0 {
		return nil
	}
	if err := q.flush(ctx); err != nil {
		return err
	}
	return errLimit
}

func (q *query) flush(ctx context.Context) error {
	batch := q.batch
	if len(batch) == 0 {
		return nil
	}
	q.batch, q.batchSize = nil, 0
	// The core comes before the buffers, which other tenants need too.
	return q.cores.Do(ctx, func() error {
		return q.read(ctx, batch, func(i int, data []byte) error {
			if !q.pattern.mayMatch(data) {
				return nil
			}
			return grep(q.pattern, batch[i], bytes.NewReader(data), q.report)
		})
	})
}

// read fails if any of the ranges does.
func (q *query) read(ctx context.Context, ranges []api.Range, each func(i int, data []byte) error) error {
	return q.view.Read(ctx, q.run, api.ReadRequest{Ranges: ranges}, func(i int, data []byte, failure *api.Error) error {
		if failure != nil {
			return failure
		}
		return each(i, data)
	})
}

// chunkReader reads a large file.
type chunkReader struct {
	*query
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
		err := c.read(c.ctx, []api.Range{next}, func(_ int, data []byte) error {
			_, err := c.chunk.Write(data)
			return err
		})
		if err != nil {
			return 0, err
		}
		c.rest.Offset += next.Size
		c.rest.Size -= next.Size
	}
	return c.chunk.Read(p)
}
