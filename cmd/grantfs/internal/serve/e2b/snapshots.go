package e2b

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/shim/envd"
)

const (
	// maxForks is the SDKs' own limit on one call.
	maxForks = 20
	// cleanUpTimeout bounds the removal of a fork's snapshot, which goes on if the caller has left.
	cleanUpTimeout = time.Minute
)

type snapshot struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func describeSnapshot(s api.Session) snapshot {
	if s.Name == "" {
		return snapshot{SnapshotID: s.ID}
	}
	return snapshot{s.ID, []string{s.Name}}
}

type snapshotRequest struct {
	Name   string `json:"name"`
	Memory bool   `json:"memory"`
}

func (c *call) snapshot() error {
	req, err := read[snapshotRequest](c)
	if err != nil {
		return err
	}
	if req.Memory {
		return unsupported("a snapshot of memory", "a snapshot has only files, so leave out the mode or make it 'filesystem'")
	}
	s, err := c.caller.Snapshot(c.r.Context(), c.id, req.Name)
	if err == nil {
		envd.WriteJSON(c.w, http.StatusCreated, describeSnapshot(s))
	}
	return err
}

func (c *call) listSnapshots() error {
	all, err := c.caller.Snapshots(c.r.Context())
	if err != nil {
		return err
	}
	of, name := c.r.URL.Query().Get("sandboxID"), c.r.URL.Query().Get("name")
	all = slices.DeleteFunc(all, func(s api.Session) bool {
		return of != "" && of != s.Sandbox || name != "" && name != s.Name && name != s.ID
	})
	return page(c, all, describeSnapshot)
}

func (c *call) removeSnapshot() error { return c.done(c.caller.RemoveSnapshot(c.r.Context(), c.id)) }

type forkRequest struct {
	timeoutRequest
	Count int `json:"count"`
}

// forkResult has one of its fields.
type forkResult struct {
	Sandbox *sandbox   `json:"sandbox,omitzero"`
	Error   *forkError `json:"error,omitzero"`
}

type forkError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// fork starts copies of a sandbox, from a snapshot that lasts only for the call. Each copy may fail by itself.
func (c *call) fork() error {
	req, err := read[forkRequest](c)
	if err != nil {
		return err
	}
	timeout, err := req.timeout()
	if err != nil {
		return err
	}
	if req.Count < 0 || req.Count > maxForks {
		return api.Errorf(api.CodeInvalid, "one call makes from 1 to %d forks", maxForks)
	}
	original, err := c.find()
	if err != nil {
		return err
	}
	ctx := c.r.Context()
	from, err := c.caller.Snapshot(ctx, original.ID, "")
	if err != nil {
		return err
	}
	session := api.NewSession{
		SessionSpec: api.SessionSpec{Labels: original.Labels, PauseAtDeadline: original.PauseAtDeadline},
		Snapshot:    from.ID, Timeout: grant.Duration(timeout),
	}
	results := make([]forkResult, cmp.Or(req.Count, 1))
	var starts sync.WaitGroup
	for i := range results {
		starts.Go(func() {
			if l, err := c.caller.Create(ctx, session); err != nil {
				results[i].Error = &forkError{statusOf(err), err.Error()}
			} else {
				results[i].Sandbox = new(c.connection(l))
			}
		})
	}
	starts.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	if err := c.caller.RemoveSnapshot(ctx, from.ID); err != nil {
		slog.Warn("cannot remove the snapshot from which a sandbox was forked", "snapshot", from.ID, "error", err)
	}
	envd.WriteJSON(c.w, http.StatusCreated, results)
	return nil
}
