package api

import (
	"context"
	"net/http"
	"net/url"
)

// EnvironmentRequest asks for the variables of a run's sandbox.
type EnvironmentRequest struct {
	// Gateway is the URL at which the sandbox reaches its gateway, such as http://127.0.0.1:61080.
	Gateway string `json:"gateway"`
}

// ModelsVariable has API=MODEL for each API in which a run can call some model, with commas between them.
const ModelsVariable = "GRANTFS_MODELS"

// Variable is an environment variable.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Secret names the secret that Value is, if it is one. Such a value must not be logged, stored or published.
	Secret string `json:"secret,omitempty"`
}

// Environment returns the variables that the run's grant now gives its sandbox, which override any of the same name.
func (r *RunClient) Environment(ctx context.Context, gateway string) ([]Variable, error) {
	return call[[]Variable](ctx, r.c, r.path("environment"), EnvironmentRequest{Gateway: gateway})
}

// Broker returns a transport that makes a request for /SERVICE/… a call of the run to that service of grantd. It
// ignores the request's scheme, host and Authorization, and returns the reply whatever its status.
func (r *RunClient) Broker() http.RoundTripper { return brokerTransport{r} }

type brokerTransport struct{ run *RunClient }

func (t brokerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	c := t.run.c
	target, err := url.Parse(c.base + t.run.path("broker") + req.URL.EscapedPath())
	if err != nil {
		return nil, err
	}
	target.RawQuery = req.URL.RawQuery
	out := req.Clone(req.Context())
	out.URL, out.Host, out.RequestURI = target, "", ""
	out.Header.Del("Authorization")
	if err := c.authenticate(out); err != nil {
		return nil, err
	}
	resp, err := c.http.Transport.RoundTrip(out)
	if err != nil {
		return nil, c.unreachable(req.Context(), err)
	}
	return resp, nil
}
