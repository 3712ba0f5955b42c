package pods

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// accountDir is where the kubelet gives a pod its service account's token and the cluster's certificate.
const accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// client calls the API server about one namespace. client-go would slow the start of this program, which is also the
// first process of every session.
type client struct {
	http *http.Client
	// base is the URL of the namespace.
	base string
	// tokenFile is read for each call, because the kubelet renews it.
	tokenFile string
}

func inCluster(namespace string) (*client, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, api.WithHint(errors.New("cannot make pods: this process is not in a Kubernetes cluster"),
			"run it as deploy/kubernetes/serve.yaml does")
	}
	roots, err := api.LoadCA(accountDir + "/ca.crt")
	if err != nil {
		return nil, api.WithHint(fmt.Errorf("cannot make pods: %w", err), "give this pod its service account's token")
	}
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, ForceAttemptHTTP2: true,
		TLSHandshakeTimeout: time.Minute, ResponseHeaderTimeout: time.Minute,
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second}, // finds a connection to a server that has gone
	}
	return &client{
		http:      &http.Client{Transport: transport},
		base:      "https://" + net.JoinHostPort(host, port) + "/api/v1/namespaces/" + url.PathEscape(namespace),
		tokenFile: accountDir + "/token",
	}, nil
}

// statusCodes has the HTTP statuses that callers tell apart. Every other failure is the cluster's.
var statusCodes = map[int]api.Code{
	http.StatusNotFound: api.CodeNotFound, http.StatusForbidden: api.CodeDenied, http.StatusTooManyRequests: api.CodeBusy,
	http.StatusUnprocessableEntity: api.CodeInvalid, http.StatusConflict: api.CodeConflict,
}

// send makes a call about a path below the namespace. The caller closes the reply.
func (c *client) send(ctx context.Context, method, path string, query url.Values, body []byte) (io.ReadCloser, error) {
	token, err := os.ReadFile(c.tokenFile)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path+"?"+query.Encode(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "cannot reach Kubernetes: %v", errors.Unwrap(err))
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	status := struct{ Message string }{resp.Status}
	_ = json.NewDecoder(resp.Body).Decode(&status) // a proxy's answer is not JSON
	code, known := statusCodes[resp.StatusCode]
	if !known {
		code = api.CodeUnavailable
	}
	return nil, api.Errorf(code, "Kubernetes says: %s", status.Message)
}

func call[Reply any](ctx context.Context, c *client, method, path string, query url.Values, body []byte) (reply Reply, err error) {
	stream, err := c.send(ctx, method, path, query, body)
	if err != nil {
		return reply, err
	}
	defer stream.Close()
	if err := json.NewDecoder(stream).Decode(&reply); err != nil {
		return reply, api.Errorf(api.CodeUnavailable, "cannot read the reply of Kubernetes: %v", err)
	}
	return reply, nil
}
