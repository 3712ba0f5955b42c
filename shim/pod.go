package shim

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/containerd/log"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/gateway"
	"github.com/grantfs/grantfs/shim/process"
	"github.com/grantfs/grantfs/shim/spec"
)

var errDisconnected = api.WithHint(errors.New("the run is frozen because it cannot reach grantd"),
	"it thaws by itself when grantd is back")

// pod is a run and its live containers, of which there is usually one. The run ends with the last of them, unless a
// pause container keeps it going.
type pod struct {
	run     *run.Run
	options run.Options
	gateway *gateway.Gateway
	// over is closed when the run begins to finish.
	over chan struct{}
	// finished is closed when it has finished, and exit is set.
	finished chan struct{}
	exit     receipt.Exit
	// routes are the shim's on the run's socket.
	routes  *http.ServeMux
	control atomic.Pointer[http.Server]

	// leaving is held while a container's changes are captured and published. Lock it before mu.
	leaving sync.Mutex
	// failures, which leaving guards, are the containers of a kept run whose latest start ended badly, in order.
	failures []failure

	mu           sync.Mutex
	members      []*container
	disconnected bool
	// kept is set while a pause container keeps the run going.
	kept bool
	// network keeps the first container's network namespace for those that follow.
	network *os.File
}

type failure struct {
	name string
	exit receipt.Exit
}

// startPod starts a run with c as its first container.
func startPod(ctx context.Context, options run.Options, c *container, kept bool) (*pod, error) {
	p := &pod{options: options, over: make(chan struct{}), members: []*container{c}, kept: kept}
	p.finished, p.routes = make(chan struct{}), http.NewServeMux()
	options.Routes = p.routes
	logged.id.Store(&p.options.ID)
	options.Freeze = func(frozen bool) {
		p.mu.Lock()
		p.disconnected = frozen
		p.mu.Unlock()
		p.enforce()
	}
	// Freeze may be called before p.run is set. That is safe, because enforce skips a container that has no process.
	var err error
	p.run, err = run.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	p.gateway = gateway.New(gateway.Options{
		Node: options.Node, Claims: p.run.Claims, Log: p.run.Log(), Client: p.run.Client(), Stopped: p.run.Stopped(),
	})
	go func() {
		select {
		case <-p.run.Stopped():
		case <-p.run.ShuttingDown():
			p.shutDown()
		case <-p.over:
			return
		}
		p.enforce()
		p.release()
	}()
	return p, nil
}

// shutDown gives the containers time to end by themselves, and stops the run if they do not.
func (p *pod) shutDown() {
	if p.terminate() {
		go p.release() // it waits for a publish that is under way
		select {
		case <-p.over:
			return
		case <-p.run.Stopped():
		case <-time.After(run.ShutdownGrace):
		}
	}
	p.run.StopForShutdown()
}

// terminate sends SIGTERM to each container that has a handler for it, and reports whether there was one.
func (p *pod) terminate() (handled bool) {
	for _, c := range p.live() {
		if !process.Unhandled(c.pid(), syscall.SIGTERM) {
			handled = c.signal(syscall.SIGTERM, false) == nil || handled
		}
	}
	return handled
}

// live returns the containers that have a process.
func (p *pod) live() []*container {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.members), func(c *container) bool { return c.pid() == 0 || c.exited.Load() })
}

// join adds a container to a run that is under way. It reports false if the run is over.
func (p *pod) join(c *container, req spec.Request) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case closed(p.over):
		return false, nil
	case req.Token != p.options.Token || req.Audience != p.options.Agent:
		return false, api.WithHint(fmt.Errorf("pod %q already runs under another grant or as another agent", req.Pod),
			"give all its containers the same two annotations")
	case closed(p.run.ShuttingDown()):
		return false, api.WithHint(errors.New("the node is shutting down"), "start the pod on another")
	case closed(p.run.Stopped()):
		return false, api.WithHint(errors.New("the pod's run was stopped: its grant was revoked, ran out or was overrun"),
			"start the pod again with a new one")
	case p.disconnected:
		return false, errDisconnected
	}
	p.members = append(p.members, c)
	return true, nil
}

// enforce applies the run's state to every container: it kills them if the run has stopped, and freezes them while
// grantd is unreachable.
func (p *pod) enforce() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.members {
		if c.pid() == 0 || c.exited.Load() {
			continue
		}
		if !closed(p.run.Stopped()) {
			err := c.updateFreeze(func(h *freezeState) error {
				h.disconnected = p.disconnected
				return nil
			})
			if err == nil {
				continue
			}
			log.L.WithError(err).Error("killing a container that cannot be frozen or thawed")
		}
		if err := c.signal(syscall.SIGKILL, true); err != nil {
			log.L.WithError(err).Errorf("cannot kill container %s", c.id)
		}
	}
}

// pids returns the first process of each live container. A nil pod has none.
func (p *pod) pids() []int {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var pids []int
	for _, c := range p.members {
		if !c.exited.Load() {
			pids = append(pids, c.pid())
		}
	}
	return pids
}

// leave captures and publishes for a container that has no process left, and finishes the run if nothing else needs it.
func (p *pod) leave(c *container, exit receipt.Exit) receipt.Exit {
	p.leaving.Lock()
	defer p.leaving.Unlock()
	p.mu.Lock()
	p.members = slices.DeleteFunc(p.members, func(member *container) bool { return member == c })
	p.failures = slices.DeleteFunc(p.failures, func(f failure) bool { return f.name == c.name })
	if p.kept && exit.Workload != 0 {
		p.failures = append(p.failures, failure{c.name, exit})
	}
	p.mu.Unlock()
	switch final, finished := p.finishIfIdle(exit); {
	case finished:
		final.Workload = exit.Workload
		return final
	case c.captured:
		return p.run.FinishContainer(c.id, exit)
	}
	return exit
}

// release stops the pause container from keeping the run going. A run with no container is finished before release
// returns.
func (p *pod) release() {
	p.leaving.Lock()
	defer p.leaving.Unlock()
	p.mu.Lock()
	p.kept = false
	p.mu.Unlock()
	p.finishIfIdle(receipt.Exit{})
}

// finishIfIdle finishes the run if nothing needs it. Its exit is the first failure, or else the argument last. The
// caller holds leaving.
func (p *pod) finishIfIdle(last receipt.Exit) (receipt.Exit, bool) {
	p.mu.Lock()
	idle := len(p.members) == 0 && !closed(p.over) && (!p.kept || closed(p.run.Stopped()))
	if idle {
		close(p.over)
		_ = p.network.Close() // nil if no container was ever created
	}
	p.mu.Unlock()
	if !idle {
		return last, false
	}
	if len(p.failures) > 0 {
		last = p.failures[0].exit
	}
	p.gateway.Close()
	p.exit = p.run.Finish(last)
	close(p.finished)
	p.closeControl()
	return p.exit, true
}
