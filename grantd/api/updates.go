package api

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// UpdateKind says what an update announces.
type UpdateKind string

// The kinds of update. The word before the dot says which record the update has; budget.low has a grant.
const (
	// UpdateReady starts every stream. Whatever the caller lists after it is no older than the updates that follow.
	UpdateReady UpdateKind = "ready"
	// UpdateHeartbeat is sent every second.
	UpdateHeartbeat UpdateKind = "heartbeat"

	UpdateAsked     UpdateKind = "request.asked"   // a request waits for a person
	UpdateDecided   UpdateKind = "request.decided" // it was approved or denied, by a person or the policy, or ran out
	UpdateStarted   UpdateKind = "run.started"     // a sandbox or a mount started
	UpdatePublished UpdateKind = "run.published"
	UpdateHeld      UpdateKind = "run.held"      // a cut was held, or went to the run's fork
	UpdateReviewed  UpdateKind = "run.reviewed"  // some of the run's changes wait no longer
	UpdateEnded     UpdateKind = "run.ended"     // a run that did more than look has finished, or was lost
	UpdateGrant     UpdateKind = "grant.changed" // minted, extended, widened, or revoked with its descendants
	UpdateBudget    UpdateKind = "budget.low"    // the grant and its descendants have spent LowBudgetPercent of its budget
)

// LowBudgetPercent is how much of a budget is spent when UpdateBudget is sent.
const LowBudgetPercent = 80

// Update tells a person about a change. Its record is as it was when the update was sent, which may be later than Time.
// It names no file.
type Update struct {
	// Seq is where to resume after the update.
	Seq     int64         `json:"seq"`
	Kind    UpdateKind    `json:"kind"`
	Time    time.Time     `json:"time,omitzero"`
	Request *ScopeRequest `json:"request,omitempty"`
	Run     *Run          `json:"run,omitempty"`
	Grant   *Grant        `json:"grant,omitempty"`
}

// FromNow is the seq with which Updates leaves out all that has happened so far.
const FromNow int64 = -1

// Updates streams the updates after seq about what the caller may see, until ctx ends or the connection fails. grantd
// keeps them for an hour.
func (c *Client) Updates(ctx context.Context, seq int64, each func(Update) error) error {
	path := "/v1/updates"
	if seq != FromNow {
		path += "?after=" + strconv.FormatInt(seq, 10)
	}
	resp, err := c.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	return readLines(resp, each)
}

// FollowUpdates is Updates from now on, without heartbeats. Once it has connected it outlasts any outage of grantd, and
// resumes with another UpdateReady. It ends with ctx, or with an error that is not CodeUnavailable.
func (c *Client) FollowUpdates(ctx context.Context, each func(Update) error) error {
	seq := FromNow
	return resume(ctx, func(connected func()) error {
		return c.Updates(ctx, seq, func(u Update) error {
			connected()
			seq = u.Seq
			if u.Kind == UpdateHeartbeat {
				return nil
			}
			return each(u)
		})
	})
}

// resume repeats a streaming call for as long as it fails with CodeUnavailable, unless it has never connected.
func resume(ctx context.Context, stream func(connected func()) error) error {
	var wasConnected bool
	err := stream(func() { wasConnected = true })
	if wasConnected && CodeOf(err) == CodeUnavailable {
		err = Retry(ctx, func() error { return stream(func() {}) })
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
