package api

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
)

// Op is the kind of a change.
type Op string

// The kinds of change. Directories are unconditional, and hold no files of their own: removing one leaves alone
// whatever is still below it.
const (
	OpPut    Op = "put"    // create or replace a file or link
	OpDelete Op = "delete" // remove a file or link
	OpMkdir  Op = "mkdir"  // record a directory's attributes and, if it is empty, its marker
	OpRmdir  Op = "rmdir"  // remove a directory's marker and attributes
)

// Piece is a part of a file's content: bytes of a stored version, zeros, or else bytes sent with the cut.
type Piece struct {
	Size int64   `json:"size"`
	From *Source `json:"from,omitempty"`
	Zero bool    `json:"zero,omitempty"`
}

// Inline reports whether the piece's bytes travel with the cut.
func (p Piece) Inline() bool { return p.From == nil && !p.Zero }

// Change is one conditional write. Its write id is the cut's id and its position there.
type Change struct {
	Op   Op     `json:"op"`
	Path string `json:"path"`
	// Base is the version that the writer saw, or "" if it saw none.
	Base    string  `json:"base,omitempty"`
	Attr    Attr    `json:"attr,omitzero"`
	Content []Piece `json:"content,omitempty"`
	// Target is a link's content.
	Target string `json:"target,omitempty"`
	// Empty marks a directory that needs a marker in order to exist.
	Empty bool `json:"empty,omitempty"`
	// SHA256, in hex, is checked if it is given.
	SHA256      string `json:"sha256,omitempty"`
	ContentType string `json:"content_type,omitempty"`
	// Hold, if set, is why this change is to be held even though the rest of the cut is published.
	Hold string `json:"hold,omitempty"`
	// Incomplete, with Hold, says that the content lacks bytes that were written to it. It can never be applied.
	Incomplete bool `json:"incomplete,omitempty"`
	// Synced says that the writer has fsynced the change, so that its other changes may depend on it.
	Synced bool `json:"synced,omitempty"`
}

// Size returns the size of the object that the change writes.
func (c *Change) Size() int64 {
	size := int64(len(c.Target))
	for _, p := range c.Content {
		size += p.Size
	}
	return size
}

// MaxChanges is the most changes that one cut may have.
const MaxChanges = 1_000_000

// Cut is a set of changes whose conditions are checked together. Sending it again under the same id finishes it, or
// repeats its result. A path may appear twice, as a removal and a creation, when a file and a directory trade places.
// Senders list puts with no Base before those with one, because bytes are stored in the order in which they arrive.
type Cut struct {
	ID string `json:"id"`
	// Capture marks changes from outside the workspace, which go below the run's own capture directory.
	Capture bool     `json:"capture,omitempty"`
	Changes []Change `json:"changes"`
}

// Outcome is what became of a change.
type Outcome string

// The outcomes.
const (
	Published Outcome = "published"
	Held      Outcome = "held"
	// Lost means that the change is incomplete, as when it is based on stored bytes that no longer exist. What remains of
	// it is held.
	Lost Outcome = "lost"
	// Dropped means that the change only refreshed a cache, and that someone else's newer version stays.
	Dropped Outcome = "dropped"
	// Replayed means that the run is a replay: the change's digest is in its log, but the change is not stored.
	Replayed Outcome = "replayed"
)

// Result is the outcome of one change.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Version string  `json:"version,omitempty"`
	SHA256  string  `json:"sha256,omitempty"`
	Reason  string  `json:"reason,omitempty"`
}

// CutResult has one result for each change, in order.
type CutResult struct {
	Results []Result `json:"results"`
}

// Commit publishes or holds a cut. The request is the cut as one line of JSON, then the inline bytes of each change in
// order, which body writes. A cut with a change that the grant forbids fails whole, with CodeDenied.
func (r *RunClient) Commit(ctx context.Context, cut *Cut, body func(change int, w io.Writer) error) (*CutResult, error) {
	pr, pw := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		err := writeCut(pw, cut, body)
		sent <- err
		pw.CloseWithError(err)
	}()
	result := CutResult{Results: make([]Result, 0, len(cut.Changes))}
	resp, err := r.c.send(ctx, http.MethodPost, r.path("commit"), chunks{pr})
	if err == nil {
		err = cutShort(result.read(resp.Body))
	}
	pr.CloseWithError(errReplied)
	if local := <-sent; err != nil && local != nil && !isPipeError(local) {
		return nil, local
	}
	return &result, err
}

// chunkSize is about what a socket buffer holds, so that one write fills it.
const chunkSize = 256 << 10

// chunks is a request body that is sent in fewer system calls than with net/http's 32 KiB buffer.
type chunks struct{ *io.PipeReader }

func (c chunks) WriteTo(w io.Writer) (int64, error) {
	return io.CopyBuffer(w, c.PipeReader, make([]byte, chunkSize))
}

func writeCut(w io.Writer, cut *Cut, body func(int, io.Writer) error) error {
	buf := bufio.NewWriterSize(w, chunkSize)
	if err := writeChanges(buf, cut); err != nil {
		return err
	}
	for i := range cut.Changes {
		if !slices.ContainsFunc(cut.Changes[i].Content, Piece.Inline) {
			continue
		}
		if err := body(i, buf); err != nil {
			return err
		}
	}
	return buf.Flush()
}

// writeChanges writes the cut's line a change at a time, as that of a large cut takes megabytes.
func writeChanges(w *bufio.Writer, cut *Cut) error {
	head := *cut
	head.Changes = []Change{}
	text, err := json.Marshal(head)
	const end = "]}" // Changes is the last field
	text = bytes.TrimSuffix(text, []byte(end))
	for i := 0; err == nil && i < len(cut.Changes); i++ {
		_, err = w.Write(text)
		if err == nil && i > 0 {
			err = w.WriteByte(',')
		}
		if err == nil {
			text, err = json.Marshal(&cut.Changes[i])
		}
	}
	if err == nil {
		_, err = w.Write(append(text, end+"\n"...))
	}
	return err
}

// read decodes the results one at a time, as those of a large cut take megabytes.
func (c *CutResult) read(body io.ReadCloser) error {
	defer body.Close()
	dec := json.NewDecoder(body)
	for _, want := range []json.Token{json.Delim('{'), "results", json.Delim('[')} {
		if got, err := dec.Token(); got != want {
			return cmp.Or(err, fmt.Errorf("it has %v in place of %v", got, want))
		}
	}
	for i := 0; dec.More(); i++ {
		c.Results = append(c.Results, Result{})
		if err := dec.Decode(&c.Results[i]); err != nil {
			return err
		}
	}
	if _, err := dec.Token(); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, body) // so that the connection is used again
	return err
}

var errReplied = errors.New("grantd has replied")

// isPipeError reports whether err only means that the request ended, not that its body could not be produced.
func isPipeError(err error) bool {
	return errors.Is(err, errReplied) || errors.Is(err, io.ErrClosedPipe)
}
