package mcp

import (
	"context"
	"errors"
	"sync"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/remote"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/spec"
)

// Sandboxes keeps a sandbox for each image in which the client has run a command.
type Sandboxes struct {
	Service *remote.Client
	Grantd  *api.Client
	Token   string
	// Images are all that may be run, the default first. A client that could name its own could make the node connect to
	// any host, and read any image on it.
	Images []string

	mu      sync.Mutex
	byImage map[string]*sandbox
}

// sandbox is a session that ends soon after this process does.
type sandbox struct {
	api.Session
	// held ends when the session has.
	held    context.Context
	release context.CancelFunc

	// mu guards summarized.
	mu sync.Mutex
	// summarized is how far earlier replies have told of the run's log.
	summarized api.LogPosition
}

// open returns the sandbox of an image, which it starts if there is none.
func (b *Sandboxes) open(ctx context.Context, image string) (*sandbox, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if box := b.byImage[image]; box != nil && box.held.Err() == nil {
		return box, nil
	}
	// A cancelled call must not leave a session that nobody knows of.
	ctx = context.WithoutCancel(ctx)
	s, err := b.Service.Create(ctx, api.NewSession{Token: b.Token, SessionSpec: api.SessionSpec{
		Image: image, Args: spec.SessionInit, Role: api.CommandAttached, IdleAfter: grant.Duration(envd.MaxAbsence),
	}})
	if err != nil {
		return nil, err
	}
	box := &sandbox{Session: s.Session}
	box.held, box.release = context.WithCancel(ctx)
	go func() {
		defer box.release()
		b.Service.Hold(box.held, s.ID)
	}()
	if b.byImage == nil {
		b.byImage = map[string]*sandbox{}
	}
	b.byImage[image] = box
	return box, nil
}

// summarize describes what the sandbox has done since the last time.
func (b *Sandboxes) summarize(ctx context.Context, box *sandbox) (report.Summary, error) {
	box.mu.Lock()
	defer box.mu.Unlock()
	return report.SummarizeFrom(ctx, b.Grantd, box.Run, &box.summarized)
}

// close ends the sandboxes, and waits until they have published.
func (b *Sandboxes) close(ctx context.Context) (failures error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, box := range b.byImage {
		if _, err := b.Service.Stop(ctx, box.ID, control.StopRequest{}); api.CodeOf(err) != api.CodeNotFound {
			failures = errors.Join(failures, err)
		}
		box.release()
	}
	return failures
}
