package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
)

type readInput struct {
	Path    string `json:"path"`
	Line    int64  `json:"line,omitempty" jsonschema:"start at this line, counted from 1"`
	Offset  int64  `json:"offset,omitempty" jsonschema:"start after this many bytes, in place of line"`
	Length  int64  `json:"length,omitempty" jsonschema:"read at most this many bytes"`
	Version string `json:"version,omitempty" jsonschema:"when reading on, the version of the earlier part; the call fails if the file has changed"`
}

type excerpt struct {
	Version    string `json:"version"`
	Size       int64  `json:"size" jsonschema:"of the whole file"`
	Offset     int64  `json:"offset,omitempty" jsonschema:"where this part starts"`
	NextOffset int64  `json:"next_offset,omitempty" jsonschema:"set if the file goes on: pass it as offset for more"`
	Text       string `json:"text,omitempty"`
	Base64     []byte `json:"base64,omitempty"`
	Link       string `json:"link,omitempty" jsonschema:"the target of a symbolic link, which is not followed"`
}

func (w *workspace) read(ctx context.Context, in readInput) (excerpt, error) {
	if in.Line > 0 && in.Offset > 0 {
		return excerpt{}, errors.New("give line or offset, not both")
	}
	session, path, err := w.at(ctx, in.Path)
	if err != nil {
		return excerpt{}, err
	}
	file, err := session.Stat(ctx, path)
	out := excerpt{Version: file.Version, Size: file.Size, Offset: in.Offset, Link: file.Target}
	switch {
	case err != nil:
		return out, err
	case in.Version != "" && in.Version != file.Version:
		return out, errChanged(path)
	case file.Type() == api.TypeSymlink:
		return out, nil
	case in.Offset > file.Size:
		return out, fmt.Errorf("cannot read %s from offset %d: it has %d bytes", path, in.Offset, file.Size)
	case in.Line > 1:
		out.Offset, err = findLine(ctx, session, file, in.Line)
		if err != nil {
			return out, err
		}
	}
	var data bytes.Buffer
	err = session.Copy(ctx, &data, file, out.Offset, min(cmp.Or(in.Length, maxReply), maxReply))
	out.fill(data.Bytes())
	return out, err
}

// fill sets the content, given the bytes from Offset on. Partial characters at either end of a text are dropped.
func (e *excerpt) fill(data []byte) {
	from, to := 0, len(data)
	for e.Offset > 0 && from < min(to, utf8.UTFMax-1) && !utf8.RuneStart(data[from]) {
		from++
	}
	if e.Offset+int64(to) < e.Size {
		for i := len(data) - 1; i >= max(from, len(data)-utf8.UTFMax+1); i-- {
			if !utf8.FullRune(data[i:]) {
				to = i
			}
		}
	}
	if text := data[from:to]; len(text) > 0 && utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 {
		e.Text = string(text)
	} else {
		e.Base64, from, to = data, 0, len(data)
	}
	if end := e.Offset + int64(to); end < e.Size {
		e.NextOffset = end
	}
	e.Offset += int64(from)
}

// findLine returns the offset at which a line after the first starts.
func findLine(ctx context.Context, session *transfer.Session, file api.Entry, line int64) (int64, error) {
	skip := &lineSkipper{left: line - 1}
	switch err := session.Copy(ctx, skip, file, 0, -1); {
	case errors.Is(err, errEnough):
		return skip.offset, nil
	case err != nil:
		return 0, err
	}
	return 0, fmt.Errorf("cannot read %s from line %d: it ends at line %d", file.Path, line, line-skip.left)
}

// lineSkipper takes bytes until no lines are left to skip, and then fails with errEnough.
type lineSkipper struct{ left, offset int64 }

func (s *lineSkipper) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		s.offset += int64(len(line))
		if line[len(line)-1] == '\n' {
			s.left--
			if s.left == 0 {
				return 0, errEnough
			}
		}
	}
	return len(p), nil
}
