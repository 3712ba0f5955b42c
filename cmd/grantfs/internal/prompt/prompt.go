// Package prompt puts a sandbox's scope requests to the user at the terminal that the two share.
//
// The sandbox can write anything to that terminal, and so draw a false question, overwrite a true one, or make the terminal
// type replies. So while a question is open the sandbox's streams wait. The question has a screen of its own, and its
// answer must repeat a random code that is shown only there.
package prompt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

// questionPause follows a question that got no answer, so that a sandbox which keeps asking cannot keep Ctrl-C from itself.
const questionPause = 2 * time.Second

// asker puts one sandbox's requests to the user, oldest first.
type asker struct {
	terminal *Terminal
	client   *api.Client
	isMine   func(api.Run) bool
	// wake is signaled when a request is added.
	wake      chan struct{}
	triesLeft int

	mu sync.Mutex
	// seen has the id of each request that is or was in waiting, so that a reconnection does not put one again.
	seen    map[string]bool
	waiting []*waiting
}

// waiting is a request that is still to be put, or is being put. Its context ends when it needs no answer any more.
type waiting struct {
	api.ScopeRequest
	ctx context.Context
	end context.CancelFunc
}

// Ask puts to the user the requests of the runs that isMine picks, and passes the decisions on as client. stop ends any
// open question, and must be called once the sandbox has ended.
func (t *Terminal) Ask(ctx context.Context, client *api.Client, isMine func(api.Run) bool) (stop func()) {
	a := &asker{terminal: t, client: client, isMine: isMine, wake: make(chan struct{}, 1), triesLeft: triesPerRun, seen: map[string]bool{}}
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() { a.putAll(ctx) })
	wg.Go(func() {
		if err := client.FollowUpdates(ctx, func(u api.Update) error { return a.take(ctx, u) }); ctx.Err() == nil {
			a.notef("requests will not be shown here: %v", err)
		}
	})
	return func() {
		cancel()
		wg.Wait()
		// A question that outlasted the sandbox has put back the sandbox's mode.
		if !t.inBackground() {
			_ = term.Restore(t.fd, t.initial) // fails only if the terminal has gone
		}
	}
}

func (a *asker) take(ctx context.Context, u api.Update) error {
	switch u.Kind {
	case api.UpdateReady:
		pending, err := a.client.Requests(ctx, false)
		for _, r := range slices.Backward(pending) {
			err = errors.Join(err, a.add(ctx, r))
		}
		return err
	case api.UpdateAsked:
		return a.add(ctx, *u.Request)
	case api.UpdateDecided:
		a.withdraw(func(r api.ScopeRequest) bool { return r.ID == u.Request.ID })
	case api.UpdateEnded:
		a.withdraw(func(r api.ScopeRequest) bool { return r.Run == u.Run.ID })
	}
	return nil
}

func (a *asker) add(ctx context.Context, r api.ScopeRequest) error {
	run, err := a.client.FindRun(ctx, r.Run)
	if api.CodeOf(err) == api.CodeNotFound { // an approver sees the requests of runs that it does not see
		return nil
	}
	if err != nil || !a.isMine(run) || run.State != api.StateRunning || r.State != api.RequestPending {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.seen[r.ID] {
		return nil
	}
	w := &waiting{ScopeRequest: r}
	w.ctx, w.end = context.WithDeadline(ctx, r.Deadline)
	a.seen[r.ID], a.waiting = true, append(a.waiting, w)
	select {
	case a.wake <- struct{}{}:
	default:
	}
	return nil
}

// withdraw takes requests off the queue, and off the screen.
func (a *asker) withdraw(chosen func(api.ScopeRequest) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting = slices.DeleteFunc(a.waiting, func(w *waiting) bool {
		if chosen(w.ScopeRequest) {
			w.end()
		}
		return w.ctx.Err() != nil
	})
}

func (a *asker) next() *waiting {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.waiting) == 0 {
		return nil
	}
	return a.waiting[0]
}

func (a *asker) putAll(ctx context.Context) {
	for ctx.Err() == nil {
		w := a.next()
		if w == nil {
			select {
			case <-ctx.Done():
			case <-a.wake:
			}
			continue
		}
		undecided := w.ctx.Err() == nil && a.put(ctx, w) == api.RequestPending
		a.withdraw(func(r api.ScopeRequest) bool { return r.ID == w.ID })
		if undecided {
			select {
			case <-ctx.Done():
			case <-time.After(questionPause):
			}
		}
	}
}

func (a *asker) put(ctx context.Context, w *waiting) api.RequestState {
	decision, err := api.RequestPending, error(nil)
	if a.triesLeft > 0 && !a.terminal.inBackground() {
		decision, err = question{a.terminal, w.ScopeRequest, &a.triesLeft}.put(w.ctx)
	}
	switch decision {
	case api.RequestApproved:
		_, err = a.client.Approve(ctx, w.ID, "")
	case api.RequestDenied:
		_, err = a.client.Deny(ctx, w.ID, "")
	}
	const elsewhere = "see it with `grantfs requests ls`"
	switch id := report.ShortID(w.ID); {
	case err != nil:
		a.notef("cannot decide request %s here: %v; %s", id, err, elsewhere)
	case decision != api.RequestPending:
		a.notef("%s request %s", decision, id)
	case w.ctx.Err() == nil:
		a.notef("request %s waits; %s", id, elsewhere)
	}
	return decision
}

// notef writes a line that starts at the margin even if the terminal is raw.
func (a *asker) notef(format string, args ...any) {
	_, _, stderr := a.terminal.Streams()
	_, _ = io.WriteString(stderr, "\rgrantfs: "+report.Safe(fmt.Sprintf(format, args...))+"\r\n") // fails only if the terminal has gone
}
