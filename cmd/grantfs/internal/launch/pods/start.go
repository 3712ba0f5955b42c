package pods

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// defaultPatience lets a pod that has just ended give its place up.
	defaultPatience = 5 * time.Second
	// watchAgain is the pause before a watch that has ended is taken up again.
	watchAgain = 250 * time.Millisecond
)

// awaitStart returns once a pod's container runs, or with the reason why it will not.
func (l *Launcher) awaitStart(ctx context.Context, name string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changes := make(chan pod)
	go l.watch(ctx, name, changes)
	checks := time.NewTicker(l.patience)
	defer checks.Stop()
	for {
		select {
		case p := <-changes:
			if started, err := p.started(); started || err != nil {
				return err
			}
		case <-checks.C:
			if started, err := l.check(ctx, name); started || err != nil {
				return err
			}
		case <-ctx.Done():
			return api.WithHint(api.Errorf(api.CodeUnavailable, "the sandbox's pod %s did not start in time", name),
				"an administrator can see why with `kubectl events`")
		}
	}
}

// watch sends a pod's present state and each later one, until ctx ends.
func (l *Launcher) watch(ctx context.Context, name string, changes chan<- pod) {
	query := url.Values{"watch": {"true"}, "fieldSelector": {"metadata.name=" + name}}
	for ; ctx.Err() == nil; time.Sleep(watchAgain) {
		stream, err := l.client.send(ctx, http.MethodGet, "/pods", query, nil)
		if err != nil {
			continue // check finds the state without it
		}
		for events := json.NewDecoder(stream); ; {
			var event struct{ Object pod }
			if events.Decode(&event) != nil {
				break
			}
			select {
			case changes <- event.Object:
			case <-ctx.Done():
			}
		}
		stream.Close()
	}
}

// started reports whether the container has run, or returns why it never will.
func (p pod) started() (bool, error) {
	for _, c := range p.Status.ContainerStatuses {
		switch waiting, end := c.State.Waiting, c.State.Terminated; {
		case c.State.Running != nil || end != nil && end.ExitCode == 0:
			return true, nil
		case end != nil && end.Reason == "StartError":
			return false, launch.Explain(errors.New(end.Message))
		case end != nil:
			return false, api.Errorf(api.CodeInvalid, "the sandbox ended as it started, with status %d (%s)", end.ExitCode, end.Reason)
		case waiting != nil:
			if err := waiting.failure(p.Spec.Containers[0].Image); err != nil {
				return false, err
			}
		}
	}
	switch {
	case p.ended():
		return false, api.Errorf(api.CodeBusy, "the node did not run the sandbox's pod: %s %s", p.Status.Reason, p.Status.Message)
	case !p.Metadata.Deleted.IsZero():
		return false, errDeleted
	}
	return false, nil
}

var errDeleted = api.Errorf(api.CodeConflict, "the sandbox's pod was deleted before it started")

// failure returns the error for a container that waits for this cause, or nil if waiting will help.
func (c cause) failure(image string) error {
	switch c.Reason {
	case "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable":
		return api.WithHint(api.Errorf(api.CodeInvalid, "cannot pull %s: %s", image, c.Message),
			"check the name; if the registry wants a login, an administrator adds it to the default service account of the sandboxes' namespace")
	case "CreateContainerError", "CreateContainerConfigError", "RunContainerError":
		return launch.Explain(errors.New(c.Message))
	}
	return nil
}

// check is started for a pod that has had time to get a node and a network. Kubernetes would try for ever.
func (l *Launcher) check(ctx context.Context, name string) (bool, error) {
	p, err := call[pod](ctx, l.client, http.MethodGet, podPath(name), nil, nil)
	if api.CodeOf(err) == api.CodeNotFound {
		return false, errDeleted
	} else if err != nil {
		return false, nil //nolint:nilerr // the pod may start while the API server is away
	}
	if started, err := p.started(); started || err != nil {
		return started, err
	}
	for _, c := range p.Status.Conditions {
		if c.Type == "PodScheduled" && c.Status == "False" && c.Reason == "Unschedulable" {
			return false, api.WithHint(api.Errorf(api.CodeBusy, "no node has room for the sandbox: %s", c.Message),
				"ask for less --memory or --cpus, or try again when other sandboxes have ended")
		}
	}
	return false, l.checkEvents(ctx, name)
}

// checkEvents finds a node that keeps failing to set a pod up, which the pod's status does not show.
func (l *Launcher) checkEvents(ctx context.Context, name string) error {
	type event struct {
		Message string
		Count   int
	}
	query := url.Values{"fieldSelector": {"reason=FailedCreatePodSandBox,involvedObject.name=" + name}}
	list, _ := call[struct{ Items []event }](ctx, l.client, http.MethodGet, "/events", query, nil) // the next check asks again
	failures := 0
	for _, e := range list.Items {
		failures += max(e.Count, 1)
		if failures > 1 {
			return api.WithHint(api.Errorf(api.CodeInternal, "the node cannot set the sandbox's pod up: %s", e.Message),
				"an administrator should check the node's installer and its network")
		}
	}
	return nil
}
