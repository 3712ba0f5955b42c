package repo

import (
	"bytes"
	"context"
	"io"
	"slices"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/pull"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
)

// changedFiles holds by their paths the files and links that runs have changed. One that they deleted is nil.
type changedFiles map[string]*changedFile

// changedFile is a file or link, and the session that can read it.
type changedFile struct {
	entry   api.Entry
	session *transfer.Session
}

// add takes what a session sees now at the paths of effects.
func (f changedFiles) add(ctx context.Context, s *transfer.Session, effects []api.Effect) error {
	var all []string
	for _, e := range effects {
		if !e.IsDir() && !e.Capture {
			all, f[e.Path] = append(all, e.Path), nil
		}
	}
	slices.Sort(all)
	for paths := range slices.Chunk(slices.Compact(all), api.MaxRanges) {
		entries, err := transfer.Call(ctx, s, func(ctx context.Context, run *api.RunClient) ([]api.Entry, error) { return run.Stat(ctx, paths...) })
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e.Type() != api.TypeDir {
				f[e.Path] = &changedFile{e, s}
			}
		}
	}
	return nil
}

func (f changedFiles) fork() pull.Fork {
	fork := pull.Fork{Read: f.read}
	for path, file := range f {
		if file == nil {
			fork.Deleted = append(fork.Deleted, path)
		} else {
			fork.Written = append(fork.Written, file.entry)
		}
	}
	return fork
}

func (f changedFiles) read(ctx context.Context, files []api.Entry, each func(api.Entry, io.Reader) error) error {
	bySession := map[*transfer.Session][]api.Entry{}
	for _, e := range files {
		s := f[e.Path].session
		bySession[s] = append(bySession[s], e)
	}
	for s, files := range bySession {
		if err := readFrom(ctx, s, files, each); err != nil {
			return err
		}
	}
	return nil
}

// readFrom fetches small files many at a time, and large ones as streams.
func readFrom(ctx context.Context, s *transfer.Session, files []api.Entry, each func(api.Entry, io.Reader) error) error {
	var small []api.Entry
	for _, e := range files {
		var err error
		if e.Size == 0 || e.Size > api.MaxRangeSize {
			err = stream(ctx, s, e, each)
		} else {
			small = append(small, e)
		}
		if err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(small, api.MaxRanges) {
		ranges := make([]api.Range, len(batch))
		for i, e := range batch {
			ranges[i] = api.Range{Source: api.Source{Path: e.Path, Version: e.Version}, Size: e.Size}
		}
		err := s.Read(ctx, ranges, func(i int, data []byte, failure error) error {
			if failure != nil {
				return failure
			}
			return each(batch[i], bytes.NewReader(data))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func stream(ctx context.Context, s *transfer.Session, e api.Entry, each func(api.Entry, io.Reader) error) error {
	content, w := io.Pipe()
	defer content.Close()
	go func() { w.CloseWithError(s.Copy(ctx, w, e, 0, -1)) }()
	return each(e, content)
}
