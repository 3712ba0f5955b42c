package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

const (
	// keepAliveEvery is how often an idle session calls grantd, which marks a silent run lost.
	keepAliveEvery = 5 * time.Second
	// recordTimeout is short, since a reply waits for it and the event is sent again.
	recordTimeout = time.Second
	// maxRecorded bounds each text in an event, so that a client cannot inflate the log.
	maxRecorded = 300
)

// recorder keeps the session's run. grantd logs what the calls do to files and grants; this adds the calls themselves.
type recorder struct {
	session *transfer.Session
	calls   atomic.Int64
}

// called logs a call that is over. Of its arguments it keeps those that say what it was about, and no content.
func (r *recorder) called(ctx context.Context, tool string, arguments json.RawMessage, outcome string) {
	if r.calls.Add(1) > int64(receipt.Called.Limit()) {
		return
	}
	var about struct {
		Path, Pattern, Glob, Image, Command, Agent string
		grant.Scope
	}
	_ = json.Unmarshal(arguments, &about) // they have passed the tool's schema, or are absent
	words := []string{tool, about.Path, about.Pattern, about.Glob, about.Image, about.Command, about.Agent, report.Scope(about.Scope)}
	target := strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
	outcome, _, _ = strings.Cut(outcome, "\n")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
	defer cancel()
	event := receipt.Event{Kind: receipt.Called, Target: report.Clip(target, maxRecorded), Reason: report.Clip(outcome, maxRecorded)}
	_ = r.session.Record(ctx, event) // keepAlive tries again
}

// keepAlive keeps the run alive, and finishes it when ctx or the grant ends. The server outlasts the grant, so that the
// agent learns why its calls fail.
func (r *recorder) keepAlive(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
		case <-time.After(keepAliveEvery):
		}
		if over, err := r.flush(context.WithoutCancel(ctx), ctx.Err() != nil); over {
			return err
		}
	}
}

// flush sends what is not yet recorded, and finishes the run if last is set or the grant has ended.
func (r *recorder) flush(ctx context.Context, last bool) (over bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, keepAliveEvery)
	defer cancel()
	_, ended := r.session.Renewed(ctx)
	if transfer.Exit(ended).Stop == "" {
		ended = nil
	}
	over = last || ended != nil
	var folded []receipt.Event
	if rest := r.calls.Load() - int64(receipt.Called.Limit()); over && rest > 0 {
		folded = append(folded, receipt.Event{Kind: receipt.Called, Repeats: rest - 1}.Folded())
	}
	err := r.session.Record(ctx, folded...)
	if over {
		err = errors.Join(err, r.session.Close(ctx, ended))
	}
	return over, cmp.Or(ended, err)
}
