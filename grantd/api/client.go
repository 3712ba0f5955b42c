// Package api holds the wire types of grantd's HTTP API and a client for it.
package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
)

// Client calls grantd. Each method makes one attempt; see Retry.
type Client struct {
	addr string
	base string
	http *http.Client
	// credentialFile is read for each request, because Kubernetes replaces a service account's token as it ages.
	credentialFile string
	// bearer, if set, is presented instead.
	bearer *string
}

// send makes a request and turns any reply but a success into an *Error.
func (c *Client) send(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return nil, err
	}
	return c.do(req)
}

func (c *Client) do(req *http.Request) (*http.Response, error) {
	if err := c.authenticate(req); err != nil {
		return nil, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.unreachable(req.Context(), errors.Unwrap(err))
	}
	if resp.StatusCode < http.StatusBadRequest {
		return resp, nil
	}
	var failure Error
	if err := decodeReply(resp, &failure); err != nil {
		return nil, err
	}
	return nil, &failure
}

func post[In any](ctx context.Context, c *Client, path string, in In) (*http.Response, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	return c.send(ctx, http.MethodPost, path, bytes.NewReader(body))
}

// call posts in and decodes the reply.
func call[Out, In any](ctx context.Context, c *Client, path string, in In) (Out, error) {
	var out Out
	resp, err := post(ctx, c, path, in)
	if err != nil {
		return out, err
	}
	return out, decodeReply(resp, &out)
}

// get fetches path and decodes the reply.
func get[Out any](ctx context.Context, c *Client, path string) (Out, error) {
	var out Out
	resp, err := c.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return out, err
	}
	return out, decodeReply(resp, &out)
}

func decodeReply[Out any](resp *http.Response, out *Out) error {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil {
		err = json.Unmarshal(body, out)
	}
	return cutShort(err)
}

func cutShort(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Code: CodeUnavailable, Message: "grantd's reply was cut short: " + err.Error()}
}
