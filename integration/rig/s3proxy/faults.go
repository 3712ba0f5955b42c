package s3proxy

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing/iotest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// Fault handles a request in the store's place.
type Fault func(Exchange)

// Exchange is a request that met a rule.
type Exchange struct {
	Writer  http.ResponseWriter
	Request *http.Request
	// Store forwards a request to the real server.
	Store http.Handler
	// Removed is closed when the rule is removed.
	Removed <-chan struct{}
}

// Forward lets the request take its normal course.
func (e Exchange) Forward() { e.Store.ServeHTTP(e.Writer, e.Request) }

// reply lets the store act, and keeps its reply from the client.
func (e Exchange) reply() *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	e.Store.ServeHTTP(reply, e.Request)
	return reply
}

// Status answers with an S3 error. The store sees nothing.
func Status(status int, code string) Fault { return Refuse(status, code, "injected by s3proxy") }

// Refuse is like Status, with a message of the caller's choice.
func Refuse(status int, code, message string) Fault {
	return func(e Exchange) {
		_, _ = io.Copy(io.Discard, e.Request.Body) // or the client may see a reset instead
		e.Writer.Header().Set("Content-Type", "application/xml")
		e.Writer.WriteHeader(status)
		fmt.Fprintf(e.Writer, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
	}
}

// Archived answers as S3 does to a read of an object in Glacier.
func Archived(e Exchange) {
	Refuse(http.StatusForbidden, "InvalidObjectState", "The operation is not valid for the object's storage class")(e)
}

// SlowDown answers 503. The store sees nothing.
func SlowDown(e Exchange) { Status(http.StatusServiceUnavailable, "SlowDown")(e) }

// Reset resets the connection. The store sees nothing.
func Reset(e Exchange) {
	conn, _, err := http.NewResponseController(e.Writer).Hijack()
	if err != nil {
		panic(err)
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // without it the close is merely orderly
	}
	_ = conn.Close()
}

// Stall holds the request until the client gives up, or until the rule is removed, when it goes on to the store.
func Stall(e Exchange) {
	// net/http notices that a client has left only once the body is read.
	body, err := io.ReadAll(e.Request.Body)
	if err != nil {
		return
	}
	e.Request.Body = io.NopCloser(bytes.NewReader(body))
	select {
	case <-e.Request.Context().Done():
	case <-e.Removed:
		e.Forward()
	}
}

// LostReply lets the store act and then resets the connection.
func LostReply(e Exchange) {
	e.reply()
	Reset(e)
}

// CutRequest gives the store half of the request's body and then closes the connection, as the client's death would.
func CutRequest(e Exchange) {
	half := io.LimitReader(e.Request.Body, e.Request.ContentLength/2)
	e.Request.Body = io.NopCloser(io.MultiReader(half, iotest.ErrReader(io.ErrUnexpectedEOF)))
	LostReply(e)
}

// CutBody lets the store act, sends the headers and half of the reply's body, and closes the connection.
func CutBody(e Exchange) {
	e.sendHalf()
	panic(http.ErrAbortHandler)
}

// StallBody is CutBody, but the connection stays open and silent until the client gives up or the rule is removed.
func StallBody(e Exchange) {
	e.sendHalf()
	select {
	case <-e.Request.Context().Done():
	case <-e.Removed:
	}
	panic(http.ErrAbortHandler)
}

func (e Exchange) sendHalf() {
	reply := e.reply()
	maps.Copy(e.Writer.Header(), reply.Header())
	e.Writer.WriteHeader(reply.Code)
	_, _ = e.Writer.Write(reply.Body.Next(reply.Body.Len() / 2)) // it makes no difference if the client has left
	_ = http.NewResponseController(e.Writer).Flush()
}

// Before calls f and then forwards the request, so that a test can act at an exact point of a conversation.
func Before(f func()) Fault {
	return func(e Exchange) {
		f()
		e.Forward()
	}
}

// StripConditions imitates a store that ignores If-Match, If-None-Match and the ETags in DeleteObjects. It signs the
// request again with the store's keys, which rules out a body that is signed chunk by chunk.
func StripConditions(accessKey, secretKey string) Fault {
	keys := aws.Credentials{AccessKeyID: accessKey, SecretAccessKey: secretKey}
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	return func(e Exchange) {
		r := e.Request
		// Authorization: AWS4-HMAC-SHA256 Credential=KEY/DATE/REGION/s3/aws4_request, …
		region := strings.Split(r.Header.Get("Authorization"), "/")[2]
		for _, name := range []string{"If-Match", "If-None-Match", "Authorization", "Content-Length"} {
			r.Header.Del(name)
		}
		if r.URL.Query().Has("delete") {
			body, _ := io.ReadAll(r.Body) // the store refuses a body that was cut short
			body = etagElement.ReplaceAll(body, nil)
			sum := md5.Sum(body)
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			r.Header.Set("Content-Md5", base64.StdEncoding.EncodeToString(sum[:]))
		}
		if err := signer.SignHTTP(r.Context(), keys, r, r.Header.Get("X-Amz-Content-Sha256"), "s3", region, time.Now()); err != nil {
			panic(err)
		}
		e.Forward()
	}
}

var etagElement = regexp.MustCompile(`<ETag>[^<]*</ETag>`)
