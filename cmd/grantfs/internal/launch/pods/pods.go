// Package pods starts the sandboxes of sessions as pods, on whichever node Kubernetes chooses.
package pods

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/podtls"
)

const (
	// abandonedAfter is longer than the service waits for a start. A pod that is pending by then was made by a replica
	// that has since ended.
	abandonedAfter = 15 * time.Minute
	// startsAtOnce is large because a start mostly waits, for any of many nodes.
	startsAtOnce  = 16
	removeTimeout = 30 * time.Second
)

// Options say where pods are made, and how.
type Options struct {
	Namespace string
	// KeyFile holds the random secret that all replicas share.
	KeyFile string
	// Reserve is the percentage of its grant's memory and CPUs that a pod requests.
	Reserve int
}

// Launcher is the launch.Launcher of a service that runs in a cluster. It keeps no state.
type Launcher struct {
	client  *client
	tls     *podtls.Service
	reserve int
	// patience is how long a pod may lack a node or a network before its start fails.
	patience time.Duration
}

// New returns a launcher that acts as this pod's service account.
func New(o Options) (*Launcher, error) {
	if o.Reserve < 1 || o.Reserve > 100 {
		return nil, fmt.Errorf("a pod cannot reserve %d%% of its limits: give --pods-reserve a number from 1 to 100", o.Reserve)
	}
	l := &Launcher{reserve: o.Reserve, patience: defaultPatience}
	secret, err := os.ReadFile(o.KeyFile)
	if err == nil {
		l.tls, err = podtls.NewService(secret)
	}
	if err != nil {
		return nil, api.WithHint(fmt.Errorf("cannot use the key for pods %q: %w", o.KeyFile, err),
			"give every replica the same --pods-key, a file from `openssl rand -hex 32`")
	}
	l.client, err = inCluster(o.Namespace)
	return l, err
}

// Start implements launch.Launcher. It removes a pod that does not start.
func (l *Launcher) Start(ctx context.Context, box launch.Sandbox) error {
	body, err := json.Marshal(l.podOf(box))
	if err != nil {
		return err
	}
	_, err = call[pod](ctx, l.client, http.MethodPost, "/pods", nil, body)
	if err != nil {
		failure := api.Flatten(err)
		failure.Message = "cannot make the sandbox's pod: " + failure.Message
		err = failure
	} else {
		err = l.awaitStart(ctx, box.ID)
	}
	if err != nil { // even a creation that failed may have lost only its reply
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
		defer cancel()
		if err := l.remove(ctx, box.ID); err != nil {
			slog.Warn("a pod that did not start stays until it is swept", "error", err)
		}
	}
	return err
}

// StartsAtOnce implements launch.Launcher.
func (*Launcher) StartsAtOnce() int { return startsAtOnce }

func podPath(name string) string { return "/pods/" + url.PathEscape(name) }

func (l *Launcher) remove(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, l.client, http.MethodDelete, podPath(name), nil, nil)
	if err != nil && api.CodeOf(err) != api.CodeNotFound {
		return fmt.Errorf("cannot remove pod %s: %w", name, err)
	}
	return nil
}

// Dial implements launch.Launcher.
func (l *Launcher) Dial(ctx context.Context, id string) (net.Conn, error) {
	p, err := call[pod](ctx, l.client, http.MethodGet, podPath(id), nil, nil)
	if err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "cannot find its pod: %v", err)
	}
	// An ended pod still shows its address, at which nothing answers.
	if p.Status.PodIP == "" || p.ended() {
		return nil, api.Errorf(api.CodeUnavailable, "its pod %s is not running", id)
	}
	return l.tls.Dial(ctx, id, net.JoinHostPort(p.Status.PodIP, podtls.Port))
}

// Sweep implements launch.Launcher.
func (l *Launcher) Sweep(ctx context.Context) error {
	query := url.Values{"labelSelector": {sessionLabel}, "fieldSelector": {"status.phase!=Running"}}
	list, failures := call[struct{ Items []pod }](ctx, l.client, http.MethodGet, "/pods", query, nil)
	for _, p := range list.Items {
		if p.ended() || p.Status.Phase == "Pending" && time.Since(p.Metadata.Created) > abandonedAfter {
			failures = errors.Join(failures, l.remove(ctx, p.Metadata.Name))
		}
	}
	return failures
}
