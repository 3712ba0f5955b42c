package api

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
)

// CaptureSlack is the room that a capture has beyond its grant's disk, for the manifest and the layers' headers.
const CaptureSlack = 2 << 30

// PrivateState describes what a container kept under dot names in its home directories, as one OCI layer.
type PrivateState struct {
	// Container is empty unless the run is a pod.
	Container string
	Size      int64
	SHA256    string
}

// KeepPrivate stores private state, whose bytes body supplies. It can be repeated.
func (r *RunClient) KeepPrivate(ctx context.Context, state PrivateState, body io.Reader) error {
	query := url.Values{"container": {state.Container}, "size": {strconv.FormatInt(state.Size, 10)}, "sha256": {state.SHA256}}
	resp, err := r.c.send(ctx, http.MethodPut, r.path("private")+"?"+query.Encode(), io.NopCloser(body))
	if err != nil {
		return err
	}
	return decodeReply(resp, &struct{}{})
}

// CopyPrivate writes the private state of a run that the caller may see to w.
func (c *Client) CopyPrivate(ctx context.Context, w io.Writer, ref, container string) error {
	resp, err := c.send(ctx, http.MethodGet, "/v1/runs/"+url.PathEscape(ref)+"/private?"+url.Values{"container": {container}}.Encode(), nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(w, resp.Body)
	return err
}
