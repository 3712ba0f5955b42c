package source

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// maxPushes is how many pushes a run may have in progress. Each can take maxCommitBytes of memory.
	maxPushes = 4
	// maxReply is the most bytes that a host may answer a push with.
	maxReply = 8 << 20
	// resultTimeout is how long grantd waits for the verdict on a push that was sent in full, once its sender has gone.
	resultTimeout = 30 * time.Second
)

// advertise answers the request with which a push begins.
func (c *call) advertise(onlyNew bool) error {
	isNew, err := c.isNew(onlyNew)
	if err != nil {
		return err
	}
	if isNew {
		return c.reply("advertisement", []byte(emptyAdvertisement))
	}
	login, release, err := c.login(receivePack)
	if err != nil {
		return err
	}
	defer release()
	resp, err := c.host.git(c.request(c.r.Context(), http.MethodGet), login, c.repo, receivePack)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	narrowed, err := filterAdvertisement(resp.Body)
	if err != nil {
		return api.Errorf(api.CodeUnavailable, "cannot read the refs of %s from %s: %v", c.repo, c.host.base.Host, err)
	}
	return c.relay(&http.Response{StatusCode: http.StatusOK, Header: resp.Header, Body: io.NopCloser(narrowed)})
}

func (c *call) reply(part string, body []byte) error {
	return c.relay(&http.Response{
		StatusCode: http.StatusOK, Header: replyHeader(receivePack.mediaType(part)), Body: io.NopCloser(bytes.NewReader(body)),
	})
}

// push answers a request that would move refs.
func (c *call) push(onlyNew bool) error {
	cmds, err := readCommands(c.r.Body)
	var reply []byte
	switch {
	case err != nil:
		err = c.refuseUnreadable(err)
	case len(cmds.refs) > 0: // before a large push, git tries an empty one
		reply, err = c.deliver(cmds, onlyNew)
	}
	failure, refused := errors.AsType[*api.Error](err)
	if err != nil && (!refused || len(cmds.refs) == 0) {
		return err
	}
	// git reads no reply until it has sent everything, and shows none but a report.
	_, _ = io.Copy(io.Discard, c.r.Body) // if the sender has gone, the reply fails too
	if refused {
		reply = cmds.rejection("grantfs: " + failure.Error() + "\n")
	}
	return c.reply("result", reply)
}

// refuseUnreadable refuses a push that grantd cannot read.
func (c *call) refuseUnreadable(cause error) error {
	if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		cause = errors.New("it was cut short")
	}
	return c.refuse(grant.Push, cause.Error(), "", api.Errorf(api.CodeInvalid, "cannot push to %s: %v", c.repo, cause))
}

// beginPush counts a push as in progress until leave is called.
func (c *call) beginPush() (leave func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pushing[c.run.ID] == maxPushes {
		return nil, api.WithHint(api.Errorf(api.CodeUnavailable, "cannot push to %s: the run has %d pushes in progress", c.repo, maxPushes),
			"try again when one has ended")
	}
	c.pushing[c.run.ID]++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pushing[c.run.ID]--
		if c.pushing[c.run.ID] == 0 {
			delete(c.pushing, c.run.ID)
		}
	}, nil
}

// deliver takes a push to the host, and returns the reply for git once the log has the verdict. An error means that no
// ref has moved.
func (c *call) deliver(cmds commands, onlyNew bool) ([]byte, error) {
	leave, err := c.beginPush()
	if err != nil {
		return nil, err
	}
	defer leave()
	isNew, err := c.isNew(onlyNew)
	if err == nil && isNew {
		err = c.create()
	}
	if err != nil {
		return nil, err
	}
	login, release, err := c.login(receivePack)
	if err != nil {
		return nil, err
	}
	defer release()

	// Hanging up stops a push until it is recorded. After that it must not hide the verdict.
	var recorded atomic.Bool
	ctx, cancel := context.WithCancel(context.WithoutCancel(c.r.Context()))
	defer cancel()
	defer context.AfterFunc(c.r.Context(), func() {
		if recorded.Load() {
			time.AfterFunc(resultTimeout, cancel)
		} else {
			cancel()
		}
	})()
	body, answer := c.open(ctx, login)
	push := &receipt.Push{Refs: cmds.refs}
	failed := c.send(body, cmds, push, &recorded)
	body.CloseWithError(failed)
	if failed != nil && !errors.Is(failed, errAnswered) {
		cancel()
		_, _ = answer() // the host saw a broken request
		return nil, failed
	}
	reply, err := answer()
	return c.recordResult(cmds, push.Commits, recorded.Load(), reply, err)
}

// errAnswered is how writing a push fails once the host has answered, or the call to it has failed.
var errAnswered = errors.New("the host has stopped reading")

// open begins a request for receive-pack. It returns its body, and a function that waits for the whole reply.
func (c *call) open(ctx context.Context, login credentials) (*io.PipeWriter, func() ([]byte, error)) {
	from, body := io.Pipe()
	out := c.request(ctx, http.MethodPost)
	out.Body, out.ContentLength = from, -1
	var reply []byte
	done := make(chan error, 1)
	go func() {
		defer from.CloseWithError(errAnswered)
		resp, err := c.host.git(out, login, c.repo, receivePack)
		if err == nil {
			defer resp.Body.Close()
			reply, err = io.ReadAll(io.LimitReader(resp.Body, maxReply))
		}
		done <- err
	}()
	return body, func() ([]byte, error) {
		err := <-done
		return reply, err
	}
}

// send streams a push to the host, and fills in its commits. It holds back the last bytes, without which the host
// does nothing, until the log has the push.
func (c *call) send(to io.Writer, cmds commands, push *receipt.Push, recorded *atomic.Bool) error {
	last := cmds.encode()
	if cmds.hasPack() {
		_, err := to.Write(last)
		if err == nil {
			push.Commits, last, err = passPack(to, c.r.Body, cmds.hash())
		}
		if errors.Is(err, errAnswered) {
			return err
		}
		if err != nil {
			return c.refuseUnreadable(err)
		}
	}
	// The ledger decides, because the request's context ends only a moment after a revocation.
	switch err := c.broker.Ledger.Repos.BeginPush(c.r.Context(), c.run.ID, c.pushEvent(receipt.Pushing, push), time.Now()); {
	case errors.Is(err, ledger.ErrCondition):
		return api.Errorf(api.CodeDenied, "cannot push to %s: the run or its grant has ended", c.repo)
	case err != nil:
		c.broker.Log.Error("a push was stopped because it could not be recorded", "run", c.run.ID, "repo", c.repo, "error", err)
		return api.Errorf(api.CodeUnavailable, "cannot push to %s: the push could not be added to the run's log", c.repo)
	}
	recorded.Store(true)
	_, err := to.Write(last)
	return err
}

func (c *call) pushEvent(kind receipt.Kind, push *receipt.Push) receipt.Event {
	return receipt.Event{Kind: kind, Action: grant.Push, Target: c.repo, Push: push}
}

// recordResult records the result of a push, given the host's reply or the failure to get one, and returns the reply for git.
func (c *call) recordResult(cmds commands, commits []string, sent bool, reply []byte, failed error) ([]byte, error) {
	var refs []receipt.Ref
	if failed == nil {
		refs, failed = cmds.results(reply)
	}
	if failed != nil && sent && api.CodeOf(failed) != api.CodeDenied {
		return cmds.fatal("grantfs: " + api.WithHint(api.Errorf(api.CodeUnavailable, "%s gave no verdict on the push to %s: %v", c.host.base.Host, c.repo, failed),
			"see whether the refs have moved with: git ls-remote").Error() + "\n"), nil
	}
	if failed != nil {
		refs, reply = slices.Clone(cmds.refs), cmds.rejection("grantfs: "+failed.Error()+"\n")
		for i := range refs {
			refs[i].Rejected = "the host did not take the request"
		}
	}
	pushed := c.pushEvent(receipt.Pushed, &receipt.Push{Refs: refs, Commits: commits})
	if err := c.broker.Ledger.Repos.EndPush(c.r.Context(), c.run.ID, pushed); err != nil {
		c.broker.Log.Warn("the verdict on a push was not recorded", "run", c.run.ID, "repo", c.repo, "error", err)
	}
	return reply, nil
}
