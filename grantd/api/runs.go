package api

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/receipt"
)

// NewID returns a random id for a run or a cut. Clients choose ids, so that a repeated call is harmless.
func NewID() string {
	var id [10]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

const sandboxPrefix = "grantfs-"

// SandboxOf returns the name of the container or pod that a launcher makes for a run.
func SandboxOf(run string) string { return sandboxPrefix + run }

// RunOf reverses SandboxOf.
func RunOf(sandbox string) string { return strings.TrimPrefix(sandbox, sandboxPrefix) }

// A run's record is the same on the wire as in its receipt.
type (
	// Run is the ledger's record of a run.
	Run = receipt.Run
	// RunInfo is what a node says about a run that it starts.
	RunInfo = receipt.RunInfo
	// RunKind says through what a run uses its grant.
	RunKind = receipt.RunKind
	// RunState is where a run stands.
	RunState = receipt.RunState
	// Review says what has become of a run's held changes.
	Review = receipt.Review
)

// The kinds and states of a run.
const (
	KindSandbox = receipt.KindSandbox
	KindMount   = receipt.KindMount
	KindAPI     = receipt.KindAPI

	StateRunning  = receipt.StateRunning
	StateFinished = receipt.StateFinished
	StateLost     = receipt.StateLost
	StateRefused  = receipt.StateRefused

	ReviewHeld      = receipt.ReviewHeld
	ReviewApplied   = receipt.ReviewApplied
	ReviewDiscarded = receipt.ReviewDiscarded
	ReviewResumed   = receipt.ReviewResumed
)

// StartRequest presents a grant.
type StartRequest struct {
	ID    string `json:"id"`
	Token string `json:"token"`
	// Agent is the audience for which the caller vouches. If it is empty the caller presents the token as itself.
	Agent string `json:"agent,omitempty"`
	RunInfo
}

// Started is the reply to a StartRequest.
type Started struct {
	// Token is the grant now in force, which is newer than the one presented if that was extended or widened.
	Token string `json:"token"`
	// Store identifies the S3 service, for cache keys.
	Store string `json:"store"`
	// Seq is the number of the last notice before the run began.
	Seq int64 `json:"seq"`
	// ReplayScope is set for a replay, and applies to the claims of this token and of each later one.
	ReplayScope *ReplayScope `json:"rehearsal,omitempty"`
	// Session is set for a run of a session.
	Session *SessionRun `json:"session,omitempty"`
}

// MaxSearchWords is how many words the Text of a RunFilter can have.
const MaxSearchWords = 8

// RunFilter narrows a list of runs to those that match each field that is set.
type RunFilter struct {
	// Path is a file, or a directory with a file below it, that the run changed in the bucket.
	Path string
	// Grant is the id, or the start of it, of the run's grant or of one of its ancestors.
	Grant                string
	Agent, User          string
	Node, Pod, Container string
	// State also lists refused starts, if it is StateRefused.
	State  RunState
	Review Review
	// Text has words, each of which is somewhere in the run's id, agent, user, workspace or RunInfo.
	Text string
	// Notable leaves out the commands that wrote nothing.
	Notable bool
	// Since and Until bound the time at which the run started.
	Since, Until time.Time
	Limit        int
}

// Texts returns the filter's fields of text, by their names in a query.
func (f *RunFilter) Texts() map[string]*string {
	return map[string]*string{
		"path": &f.Path, "grant": &f.Grant, "agent": &f.Agent, "user": &f.User,
		"node": &f.Node, "pod": &f.Pod, "container": &f.Container, "state": (*string)(&f.State),
		"review": (*string)(&f.Review), "text": &f.Text,
	}
}

// Times returns the filter's times, by their names in a query.
func (f *RunFilter) Times() map[string]*time.Time {
	return map[string]*time.Time{"since": &f.Since, "until": &f.Until}
}

// StartRun verifies a grant and records a run under it.
func (c *Client) StartRun(ctx context.Context, req StartRequest) (Started, error) {
	return call[Started](ctx, c, "/v1/runs", req)
}

// RefusedStart is a start that a node refused before it presented the grant.
type RefusedStart struct {
	StartRequest
	Reason string `json:"reason"`
}

// RefuseStart records a start that the node refused. The token may be absent or invalid.
func (c *Client) RefuseStart(ctx context.Context, req StartRequest, reason error) error {
	_, err := call[struct{}](ctx, c, "/v1/runs/refused", RefusedStart{req, reason.Error()})
	return err
}

// Runs lists the runs that the caller may see, newest first.
func (c *Client) Runs(ctx context.Context, f RunFilter) ([]Run, error) {
	query := url.Values{"limit": {strconv.Itoa(f.Limit)}, "notable": {strconv.FormatBool(f.Notable)}}
	for name, text := range f.Texts() {
		if *text != "" {
			query.Set(name, *text)
		}
	}
	for name, moment := range f.Times() {
		if !moment.IsZero() {
			query.Set(name, moment.Format(time.RFC3339Nano))
		}
	}
	return get[[]Run](ctx, c, "/v1/runs?"+query.Encode())
}

// FindRun returns the run that ref names: an id, the start of one, "last", or a session's name or id for its latest run.
func (c *Client) FindRun(ctx context.Context, ref string) (Run, error) {
	return get[Run](ctx, c, "/v1/runs/"+url.PathEscape(ref))
}

// Events streams a run's log.
func (c *Client) Events(ctx context.Context, run string, each func(receipt.Event) error) error {
	return c.EventsAfter(ctx, run, new(LogPosition), each)
}

// LogPosition has the number of the last event of each witness that a reader has had.
type LogPosition struct{ Node, Grantd int64 }

// EventsAfter streams the events that follow a position, and moves that on.
func (c *Client) EventsAfter(ctx context.Context, run string, at *LogPosition, each func(receipt.Event) error) error {
	resp, err := c.send(ctx, http.MethodGet, fmt.Sprintf("%s?after_node=%d&after_grantd=%d", c.As(run).path("events"), at.Node, at.Grantd), nil)
	if err != nil {
		return err
	}
	return readLines(resp, func(e receipt.Event) error {
		if e.Witness == receipt.Node {
			at.Node = e.Seq
		} else {
			at.Grantd = e.Seq
		}
		return each(e)
	})
}

// OpenReceipt downloads the newest receipt of the run that ref names. It is not verified. The caller closes it.
func (c *Client) OpenReceipt(ctx context.Context, ref string) (*receipt.Spooled, error) {
	resp, err := c.send(ctx, http.MethodGet, "/v1/runs/"+url.PathEscape(ref)+"/receipt", nil)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	r, err := receipt.Spool("", func(w io.Writer) error {
		_, err := io.Copy(w, resp.Body)
		return err
	})
	if _, local := errors.AsType[*fs.PathError](err); local {
		return nil, WithHint(err, "set TMPDIR to a directory with room for it")
	}
	return r, cutShort(err)
}

// Receipt is OpenReceipt with all the events in memory.
func (c *Client) Receipt(ctx context.Context, ref string) (*receipt.Receipt, error) {
	r, err := c.OpenReceipt(ctx, ref)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return r.Load()
}
