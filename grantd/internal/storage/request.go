package storage

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	smithyxml "github.com/aws/smithy-go/encoding/xml"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// request is one S3 operation. The SDK finds the credentials and the endpoint, and signs. Its own operations are not
// used, because their middleware takes more CPU than the rest of a small request, and cannot retry a cut reply.
type request struct {
	// verb completes "cannot … in bucket B".
	verb, method, bucket, key string
	query                     url.Values
	header                    http.Header
	body                      []byte
	// moves is how many bytes the store has to move on its own side before it answers.
	moves int64
	// creates marks a request that says how a new object is to be stored.
	creates bool

	tries int
	sent  time.Time
	// region is the one for which the latest try was signed.
	region string
	// unnamed is the refusal that the request met before it named the bucket's encryption.
	unnamed *refusal
	// refusedCRC means that the request has an MD5 because the store refused it with a CRC.
	refusedCRC bool
	// stalled means that a try has run out of patience. The store may be only slow, so the next ones get more.
	stalled bool
}

// set adds a header by its canonical name, unless the value is empty.
func (r *request) set(name, value string) {
	if r.header == nil {
		r.header = http.Header{}
	}
	if value != "" {
		r.header[name] = []string{value}
	}
}

const (
	// slowestMove is the least that a store is expected to copy in a second.
	slowestMove = 2 << 20
	// morePatience is how many times as long a request may stall once it has done so.
	morePatience = 4
	// smallBody fits in a socket's buffer, so there is no progress to watch. As a plain copy it leaves with its header.
	smallBody = 64 << 10
)

// exchange sends r once. It gives up if the store stalls; time spent on grantd's own side does not count.
func exchange[T any](ctx context.Context, s *Store, r *request, read func(*http.Response) (T, error)) (out T, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer func() { r.stalled = r.stalled || errors.Is(context.Cause(ctx), errStalled) }()
	req, err := s.signer.sign(ctx, r)
	if err != nil {
		return out, err
	}
	patience := s.stall + time.Duration(r.moves/slowestMove)*time.Second
	if r.stalled {
		patience += (morePatience - 1) * s.stall
	}
	timer := time.AfterFunc(patience, func() { cancel(errStalled) })
	defer timer.Stop()
	if len(r.body) > smallBody {
		req.Body = &requestBody{rest: r.body, progress: func() { timer.Reset(patience) }}
		defer req.Body.Close()
	} else if len(r.body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(bytes.Clone(r.body)))
	}
	r.tries++
	r.sent = time.Now()
	reply, err := s.transport.RoundTrip(req)
	if s.observe != nil {
		s.observe(req, reply, r.sent)
	}
	if err != nil {
		cancel(err)
		return out, &smithyhttp.RequestSendError{Err: context.Cause(ctx)}
	}
	defer reply.Body.Close()
	reply.Body = &replyBody{reply.Body, timer, patience}
	if reply.StatusCode/100 != 2 {
		return out, refusalIn(reply)
	}
	s.learn(r, reply)
	return read(reply)
}

// requestBody lends the caller's buffer until it is closed. A transport may go on reading after an early reply.
type requestBody struct {
	mu       sync.Mutex
	rest     []byte
	progress func()
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.rest) == 0 {
		return 0, io.EOF
	}
	b.progress()
	n := copy(p, b.rest)
	b.rest = b.rest[n:]
	return n, nil
}

func (b *requestBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rest = nil
	return nil
}

type replyBody struct {
	io.ReadCloser
	timer    *time.Timer
	patience time.Duration
}

func (b *replyBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.patience)
	n, err := b.ReadCloser.Read(p)
	b.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		return n, errCutShort
	}
	return n, err
}

// decode reads a reply's XML. A slow operation is answered with 200 at once, so the document may yet be an error.
func decode[T any](reply *http.Response) (out T, err error) {
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return out, err
	}
	d := xml.NewDecoder(bytes.NewReader(body))
	root, err := smithyxml.FetchRootElement(d)
	var failure refusal
	switch failed := root.Name.Local == "Error"; {
	case err == nil && failed && d.DecodeElement(&failure, &root) == nil:
		return out, failure.late()
	case err == nil && !failed && d.DecodeElement(&out, &root) == nil:
		return out, nil
	}
	return out, errCutShort
}
