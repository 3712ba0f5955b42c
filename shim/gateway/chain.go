package gateway

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/grantfs/grantfs/grantd/mask"
)

// login is the company proxy's USER:PASSWORD in base64, or empty if it has none.
type login string

// login reads the file each time, so that a new password reaches running sandboxes.
func (d *dialer) login() (login, error) {
	if d.credentialFile == "" {
		return "", nil
	}
	text, err := os.ReadFile(d.credentialFile)
	text = bytes.TrimRight(text, "\r\n")
	if err == nil && (!bytes.Contains(text, []byte(":")) || bytes.ContainsAny(text, "\r\n")) {
		err = errors.New("it must be one line, USER:PASSWORD")
	}
	if err != nil {
		return "", fmt.Errorf("cannot use the node's egress_proxy_credential_file: %w", err)
	}
	return login(base64.StdEncoding.EncodeToString(text)), nil
}

func (l login) addTo(h http.Header) {
	if l != "" {
		h.Set("Proxy-Authorization", "Basic "+string(l))
	}
}

func (l login) mask() mask.Mask { return mask.New([]string{string(l)}) }

// conceal masks the login in an error, which may quote a malformed reply.
func (l login) conceal(err error) error { return errors.New(l.mask().Text(err.Error())) }

// chain carries plain requests through the company proxy.
type chain struct {
	*http.Transport
	dialer *dialer
}

// RoundTrip implements http.RoundTripper. A proxy's error page may quote the request, with the login in it.
func (c chain) RoundTrip(req *http.Request) (*http.Response, error) {
	login, err := c.dialer.login()
	if err != nil {
		return nil, err
	}
	// For an https URL, the transport's CONNECT has the login, and the request goes on to the host.
	if req.URL.Scheme == "http" {
		req = req.Clone(req.Context())
		login.addTo(req.Header)
	}
	resp, err := c.Transport.RoundTrip(req)
	if err != nil {
		return nil, login.conceal(err)
	}
	if login != "" && resp.StatusCode >= http.StatusMultipleChoices {
		m := login.mask()
		resp.Header = m.Header(resp.Header)
		resp.Body = struct {
			io.Reader
			io.Closer
		}{m.Body(resp.Body, errors.New), resp.Body}
	}
	return resp, nil
}

func newChain(d *dialer) chain {
	t := newTransport(d.toProxy)
	t.Proxy = http.ProxyURL(d.proxy)
	t.GetProxyConnectHeader = func(context.Context, *url.URL, string) (http.Header, error) {
		login, err := d.login()
		h := http.Header{}
		login.addTo(h)
		return h, err
	}
	return chain{t, d}
}
