package storage

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	// smallBody is a size that fits in a socket's buffer, so that sending it shows no progress to watch.
	smallBody = 64 << 10
	// maxErrorBody bounds how much of an error reply is read.
	maxErrorBody = 64 << 10
)

// try is the HTTP client of one try at a request. It cancels the try if the store stalls, for which the SDK has no
// timeout. Time that grantd itself takes between two reads of the reply does not count.
type try struct {
	store   *Store
	region  string
	timeout time.Duration
	cancel  context.CancelCauseFunc
	timer   *time.Timer

	// sent is the request, and sendErr why no reply came.
	sent    *http.Request
	sendErr error
	// status and header are those of the reply as it arrived, and latency is how long it took to begin.
	status  int
	header  http.Header
	latency time.Duration
	// received counts the bytes of the reply's body that have been read.
	received int
	// refusal is set if the status is not one of success.
	refusal *refusal
}

func (t *try) bind(o *s3.Options) { o.Region, o.HTTPClient = t.region, t }

// Do implements s3.HTTPClient. It follows no redirect.
func (t *try) Do(req *http.Request) (*http.Response, error) {
	req.Header.Set("User-Agent", "grantd")
	t.timer = time.AfterFunc(t.timeout, func() { t.cancel(errStalled) })
	if req.ContentLength > smallBody {
		req.Body = &watchedUpload{req.Body, t}
	} else if req.ContentLength > 0 {
		// net/http sends a body in the same write as the header only if it recognises the body as being in memory.
		body := make([]byte, req.ContentLength)
		if _, err := io.ReadFull(req.Body, body); err != nil {
			return nil, err
		}
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	t.sent = req
	began := time.Now()
	reply, err := t.store.transport.RoundTrip(req)
	t.latency = time.Since(began)
	if t.store.observe != nil {
		t.store.observe(req, reply, began)
	}
	if err != nil {
		t.cancel(err)
		t.sendErr = context.Cause(req.Context())
		return nil, err
	}
	t.status, t.header = reply.StatusCode, reply.Header
	reply.Body = &watchedDownload{reply.Body, t}
	if t.status/100 != 2 {
		t.readError(reply)
	}
	return reply, nil
}

// readError reads an error reply. The SDK's own error would lack the bucket's region, which some stores give only in the body.
func (t *try) readError(reply *http.Response) {
	body, _ := io.ReadAll(io.LimitReader(reply.Body, maxErrorBody)) // the status is enough if the body is cut short
	_ = reply.Body.Close()                                          // nothing more is wanted from it
	reply.Body = io.NopCloser(bytes.NewReader(body))
	details := struct{ Code, Message, Region string }{Region: reply.Header.Get("X-Amz-Bucket-Region")}
	_ = xml.Unmarshal(body, &details) // a reply to HEAD has no body, and a proxy's may be HTML
	t.refusal = &refusal{status: reply.StatusCode, code: details.Code, message: details.Message, region: details.Region}
}

func (t *try) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

// explain turns an error of the SDK into one of those that classify knows. It passes other errors on.
func (t *try) explain(err error) error {
	_, fromSDK := errors.AsType[*smithy.OperationError](err)
	switch {
	case t.sendErr != nil:
		return &smithyhttp.RequestSendError{Err: t.sendErr}
	case t.refusal != nil:
		return t.refusal
	case !fromSDK || t.status == 0:
		return err
	}
	if late, ok := errors.AsType[smithy.APIError](err); ok {
		return (&refusal{code: late.ErrorCode(), message: late.ErrorMessage()}).inside200()
	}
	return errCutShort
}

// watchedUpload restarts the stall timer whenever the transport takes more of a request's body.
type watchedUpload struct {
	io.ReadCloser
	try *try
}

func (b *watchedUpload) Read(p []byte) (int, error) {
	b.try.timer.Reset(b.try.timeout)
	return b.ReadCloser.Read(p)
}

// watchedDownload runs the stall timer only while a read of the reply's body waits.
type watchedDownload struct {
	io.ReadCloser
	try *try
}

func (b *watchedDownload) Read(p []byte) (int, error) {
	b.try.timer.Reset(b.try.timeout)
	n, err := b.ReadCloser.Read(p)
	b.try.timer.Stop()
	b.try.received += n
	if err != nil && !errors.Is(err, io.EOF) {
		return n, errCutShort
	}
	return n, err
}
