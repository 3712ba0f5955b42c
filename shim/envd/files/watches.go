package files

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/envd/account"
)

const (
	// maxWatches is small because all sandboxes of a machine share the kernel's limit on inotify instances.
	maxWatches = 16
	// maxUnpolled is how long a watch is kept for a client that does not poll it.
	maxUnpolled = time.Hour
)

// watches serves watches to clients that read a stream, and to those that poll.
type watches struct {
	slots *semaphore.Weighted

	mu     sync.Mutex
	polled map[string]*polledWatch
}

type polledWatch struct {
	*watch
	stop   func()
	expiry *time.Timer
}

func newWatches() *watches {
	return &watches{slots: semaphore.NewWeighted(maxWatches), polled: map[string]*polledWatch{}}
}

// start starts a watch as the user of the request in ctx. It lasts until stop is called, once.
func (ws *watches) start(ctx context.Context, req *envd.WatchRequest) (w *watch, stop func(), err error) {
	user, err := account.Lookup(envd.User(ctx))
	if err != nil {
		return nil, nil, err
	}
	if !ws.slots.TryAcquire(1) {
		return nil, nil, envd.Busy(fmt.Sprintf("cannot watch %q: there are %d watches, which is the limit", req.Path, maxWatches), "stop one")
	}
	if w, err = openWatch(user, req); err != nil {
		ws.slots.Release(1)
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	go w.run(ctx)
	return w, func() {
		cancel()
		ws.slots.Release(1)
	}, nil
}

func (ws *watches) stream(ctx context.Context, req *envd.WatchRequest, send func(*envd.WatchDirResponse) error) error {
	w, stop, err := ws.start(ctx, req)
	if err != nil {
		return err
	}
	defer stop()
	keepAlive := time.NewTicker(envd.KeepAliveInterval)
	defer keepAlive.Stop()
	err = send(&envd.WatchDirResponse{Start: &envd.Empty{}})
	for err == nil {
		select {
		case event, open := <-w.events:
			if !open {
				return w.err
			}
			err = send(&envd.WatchDirResponse{Filesystem: &event})
		case <-keepAlive.C:
			err = send(&envd.WatchDirResponse{KeepAlive: &envd.Empty{}})
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (ws *watches) create(ctx context.Context, req *envd.WatchRequest) (*envd.Watcher, error) {
	w, stop, err := ws.start(ctx, req)
	if err != nil {
		return nil, err
	}
	id := rand.Text()
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.polled[id] = &polledWatch{watch: w, stop: stop, expiry: time.AfterFunc(maxUnpolled, func() { ws.end(id) })}
	return &envd.Watcher{WatcherID: id}, nil
}

var errNoWatch = api.Errorf(api.CodeNotFound, "there is no such watch: it was stopped, was not polled for an hour, or ended when the sandbox paused")

// poll returns the events that wait. When none is left, it returns the failure that ended the watch.
func (ws *watches) poll(_ context.Context, req *envd.Watcher) (*envd.WatcherEvents, error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.polled[req.WatcherID]
	if w == nil {
		return nil, errNoWatch
	}
	w.expiry.Reset(maxUnpolled)
	var res envd.WatcherEvents
	for len(res.Events) < maxEvents {
		select {
		case event, open := <-w.events:
			if open {
				res.Events = append(res.Events, event)
				continue
			}
			if len(res.Events) == 0 {
				return nil, w.err
			}
		default:
		}
		break
	}
	return &res, nil
}

func (ws *watches) remove(_ context.Context, req *envd.Watcher) (*envd.Empty, error) {
	if !ws.end(req.WatcherID) {
		return nil, errNoWatch
	}
	return &envd.Empty{}, nil
}

func (ws *watches) end(id string) (found bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.polled[id]
	if w != nil {
		delete(ws.polled, id)
		w.expiry.Stop()
		w.stop()
	}
	return w != nil
}
