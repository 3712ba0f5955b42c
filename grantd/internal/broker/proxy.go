package broker

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/grantfs/grantfs/grantd/address"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/mask"
)

// Upstream is where a request goes, and with what credential.
type Upstream struct {
	// URL is the request's whole address; see Under.
	URL *url.URL
	// Header replaces the request's headers of the same names.
	Header http.Header
	// Masked holds the credentials in Header, bare. They are masked wherever the reply repeats them, as they are or
	// in a common encoding, which covers Basic authentication.
	Masked []string

	// publicOnly keeps an upstream that no operator chose away from grantd's own network.
	publicOnly bool
}

// Under returns the address of rest, the URL that a service was given, below base. Nothing in rest can change the host.
func Under(base, rest *url.URL) *url.URL {
	return &url.URL{
		Scheme: base.Scheme, Host: base.Host, RawQuery: rest.RawQuery,
		Path:    strings.TrimSuffix(base.Path, "/") + rest.Path,
		RawPath: strings.TrimSuffix(base.EscapedPath(), "/") + rest.EscapedPath(),
	}
}

// Below returns what follows the first n segments of u's path, with its escapes unchanged.
func Below(u *url.URL, n int) *url.URL {
	rest := &url.URL{RawQuery: u.RawQuery}
	if parts := strings.SplitN(u.EscapedPath(), "/", n+2); len(parts) == n+2 {
		rest.RawPath = "/" + parts[n+1]
		rest.Path, _ = url.PathUnescape(rest.RawPath) // EscapedPath is always well formed
	}
	return rest
}

// Climbs reports whether some server might read a path as having a "." or ".." segment. Servers differ in whether they
// decode twice, split at backslashes, and drop what follows a semicolon or a NUL.
func Climbs(u *url.URL) bool {
	segments := strings.FieldsFunc(decodeAgain.Replace(strings.ToLower(u.Path)), func(r rune) bool { return strings.ContainsRune("/\\;\x00", r) })
	return slices.ContainsFunc(segments, func(s string) bool {
		s = strings.TrimSpace(s)
		return s == "." || s == ".."
	})
}

var decodeAgain = strings.NewReplacer("%2e", ".", "%2f", "/", "%5c", "/")

// hopHeaders concern one connection.
var hopHeaders = []string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer",
	"Transfer-Encoding", "Upgrade",
}

// withheldHeaders are those of a request that hold the caller's credentials, could steer it to another site at the same
// address, or would fetch an echoed credential in pieces too small to recognise.
var withheldHeaders = []string{
	"Authorization", "Cookie", "X-Api-Key", "Api-Key", "Expect", "Range", "If-Range",
	"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Original-Url", "X-Rewrite-Url",
}

// endToEnd returns a copy of h without what concerns one connection, and without the headers named.
func endToEnd(h http.Header, without ...string) http.Header {
	out := make(http.Header, len(h))
	maps.Copy(out, h)
	for _, name := range slices.Concat(strings.Split(strings.Join(h["Connection"], ","), ","), hopHeaders, without) {
		out.Del(strings.TrimSpace(name))
	}
	return out
}

// Send passes the method, headers and body of r to an upstream, less the caller's credentials, and follows no redirect.
// It returns the reply, whatever its status, uncompressed and with the credentials masked. The caller closes the body.
func (b *Broker) Send(r *http.Request, up Upstream) (*http.Response, error) {
	if r.Method == http.MethodTrace || r.Method == http.MethodConnect {
		return nil, api.Errorf(api.CodeInvalid, "the gateway does not pass on %s requests", r.Method)
	}
	out := (&http.Request{Method: r.Method, URL: up.URL, Header: endToEnd(r.Header, withheldHeaders...)}).WithContext(r.Context())
	if r.ContentLength != 0 {
		out.Body, out.ContentLength = io.NopCloser(r.Body), r.ContentLength
	}
	out.Header.Set("Accept-Encoding", "identity")
	for name, values := range up.Header {
		out.Header[http.CanonicalHeaderKey(name)] = values
	}
	transport := b.trusted
	if up.publicOnly {
		transport = b.public
	}
	m := mask.New(up.Masked)
	resp, err := transport.RoundTrip(out)
	if err != nil {
		return nil, upstreamFailure(up.URL.Host, m, err)
	}
	plain, err := decompress(resp)
	if err != nil {
		return nil, errors.Join(upstreamFailure(up.URL.Host, m, err), resp.Body.Close())
	}
	// A session's cookie is as good as the credential that began it.
	return &http.Response{
		StatusCode: resp.StatusCode, Header: m.Header(endToEnd(resp.Header, "Set-Cookie")), ContentLength: resp.ContentLength,
		Body: struct {
			io.Reader
			io.Closer
		}{m.Body(plain, func(cause string) error { return unavailable(up.URL.Host, cause) }), resp.Body},
	}, nil
}

// upstreamFailure explains an error. It masks the text, which may quote a malformed reply.
func upstreamFailure(host string, m mask.Mask, err error) error {
	if closed, ok := errors.AsType[*address.ClosedError](err); ok {
		return api.WithHint(api.Errorf(api.CodeDenied, "cannot call %s: it is at %s", host, closed.Kind),
			"only a secret that an administrator set can have such an upstream")
	}
	return unavailable(host, m.Text(err.Error()))
}

func unavailable(host, cause string) error {
	return api.Errorf(api.CodeUnavailable, "the call to %s failed: %.300s", host, cause)
}

// decompress returns a reply's body in a form that can be searched, and makes its header say so.
func decompress(resp *http.Response) (io.Reader, error) {
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return nil, errors.New("it switched to another protocol")
	}
	encoding := strings.ToLower(strings.Join(resp.Header["Content-Encoding"], ","))
	if encoding == "" || encoding == "identity" {
		return resp.Body, nil
	}
	if encoding != "gzip" {
		return nil, errors.New("it was asked not to compress its reply, and used an encoding other than gzip")
	}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
	plain, err := gzip.NewReader(resp.Body)
	if errors.Is(err, io.EOF) {
		return http.NoBody, nil
	}
	return plain, err
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// Relay writes a reply to w, each part as it arrives, and closes its body.
func Relay(w http.ResponseWriter, resp *http.Response) error {
	defer resp.Body.Close()
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	out := flusher{w, http.NewResponseController(w)}
	// A stream's first part may be long in coming.
	if resp.ContentLength < 0 {
		if err := out.control.Flush(); err != nil {
			return err
		}
	}
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(out, resp.Body, buffer[:])
	return err
}

type flusher struct {
	w       io.Writer
	control *http.ResponseController
}

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	return n, cmp.Or(err, f.control.Flush())
}

// Transport is for a service's own calls to an upstream that the operator chose.
func (b *Broker) Transport() http.RoundTripper { return b.trusted }

// newTransport sets no limit on the wait for a reply, since a model may think for many minutes.
func newTransport(check func(network, address string, conn syscall.RawConn) error) *http.Transport {
	return &http.Transport{
		DialContext:       (&net.Dialer{Timeout: 10 * time.Second, Control: check}).DialContext,
		ForceAttemptHTTP2: true, DisableCompression: true, TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConns: 1024, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: 1 << 20,
		// Tenants share connections. This is what a stopped client's reply can take of a connection's window, and of memory.
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20},
	}
}
