package run

import (
	"bytes"
	"context"
	"io"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/overlaycapture"
)

// Output returns a writer for one stream of one of the run's processes, which `grantfs logs` then shows. container is
// empty unless the run is a pod. A write never waits or fails. Close the writer before Finish, because it holds back
// bytes that may be the start of a secret. Nothing is kept under a grant with capture off.
func (r *Run) Output(container string, stream api.Stream) io.WriteCloser {
	if !r.Claims().Capture {
		return discard{io.Discard}
	}
	return r.output.Writer(container, stream)
}

// sendOutput also overwrites the secrets of a container's earlier runs, which may still be in its files. The node has
// only their digests, so the writers cannot.
func (r *Run) sendOutput(ctx context.Context, pieces []api.OutputPiece) error {
	for _, secret := range r.record.knownSecrets() {
		for i := range pieces {
			pieces[i].Data = without(secret, pieces[i].Data)
		}
	}
	return r.client.KeepOutput(ctx, pieces)
}

func without(secret overlaycapture.Secret, data []byte) (masked []byte) {
	for at := secret.Index(data); at >= 0; at = secret.Index(data) {
		masked = append(append(masked, data[:at]...), bytes.Repeat([]byte("*"), secret.Size)...)
		data = data[at+secret.Size:]
	}
	return append(masked, data...)
}

type discard struct{ io.Writer }

func (discard) Close() error { return nil }
