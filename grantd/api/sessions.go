package api

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// SessionState is where a session stands.
type SessionState string

// The states of a session.
const (
	SessionStarting SessionState = "starting"
	SessionRunning  SessionState = "running"
	// SessionPausing means that its files are stored, and its run is ending.
	SessionPausing SessionState = "pausing"
	SessionPaused  SessionState = "paused"
	SessionEnded   SessionState = "ended"
	// SessionSnapshot marks a copy of a session's files. It never runs, and new sessions can start from it.
	SessionSnapshot SessionState = "snapshot"
)

// CommandRole says what a session's own command is to it. With the empty role, it has none.
type CommandRole string

// The roles.
const (
	// CommandMain starts with the session, and ends it.
	CommandMain CommandRole = "main"
	// CommandBackground starts with the session, which outlasts it.
	CommandBackground CommandRole = "background"
	// CommandAttached is started by the session's client.
	CommandAttached CommandRole = "attached"
)

// SessionSpec is what stays the same over the runs of a session.
type SessionSpec struct {
	// Name is optional, and unique among its owner's sessions that have not ended.
	Name  string `json:"name,omitempty"`
	Image string `json:"image,omitempty"`
	// Command, if it is not empty, replaces the image's. Args replaces its entry point too.
	Command []string    `json:"command,omitempty"`
	Args    []string    `json:"args,omitempty"`
	Role    CommandRole `json:"role,omitempty"`
	User    string      `json:"user,omitempty"`
	Workdir string      `json:"workdir,omitempty"`
	// Follows names a run that the session's first run replays or resumes. It gives the image and the setting.
	Follows receipt.Link `json:"follows,omitzero"`
	// FollowsContainer chooses among the containers of that run, if it was a pod. The default is the first.
	FollowsContainer string `json:"follows_container,omitempty"`
	// Labels mean nothing to grantfs.
	Labels map[string]string `json:"labels,omitempty"`
	// IdleAfter is how long the session may have no process and no call before it pauses. With zero it never does.
	IdleAfter grant.Duration `json:"idle_after,omitempty"`
	// PauseAtDeadline makes the deadline pause the session instead of ending it.
	PauseAtDeadline bool `json:"pause_at_deadline,omitempty"`
}

// NewSession asks for a session. At most one of Token, Workspace and Snapshot is set. With none, the session gets a new
// workspace, in which it may write everything unless Scope names paths.
type NewSession struct {
	SessionSpec
	// Env holds NAME=VALUE.
	Env []string `json:"env,omitempty"`
	// Timeout sets the deadline. With zero there is none but the grant's.
	Timeout grant.Duration `json:"timeout,omitempty"`

	// Token is a grant whose user or agent is the caller.
	Token string `json:"token,omitempty"`
	// Workspace, Agent, Scope and Fit are as in MintRequest. Unless Scope has a TTL, the grant is extended whenever the
	// session is resumed or its deadline needs it.
	Workspace grant.Workspace `json:"workspace,omitzero"`
	Agent     string          `json:"agent,omitempty"`
	Scope     grant.Scope     `json:"scope,omitzero"`
	Fit       bool            `json:"fit,omitempty"`
	// Snapshot is the name or id of a snapshot. The session gets its image, user, variables, scope and files, in a new
	// fork of its workspace.
	Snapshot string `json:"snapshot,omitempty"`

	// OwnNode says that the caller starts the sandbox with their own containerd, which needs no leave for the image. The
	// service never sets it for someone else.
	OwnNode bool `json:"own_node,omitempty"`
}

// Session is the record of a sandbox that takes commands, and that lasts over several runs if it is paused. For a sandbox
// that is no session, ID is empty.
type Session struct {
	ID string `json:"id"`
	SessionSpec
	Owner string       `json:"owner"`
	State SessionState `json:"state"`
	// Claims are those now in force.
	Claims *grant.Claims `json:"claims"`
	// Sandbox is the launcher's name for the latest container or pod, and Run the id of the latest run. For a snapshot,
	// Sandbox is the id of its session.
	Sandbox  string    `json:"sandbox,omitempty"`
	Run      string    `json:"run,omitempty"`
	Created  time.Time `json:"created"`
	Deadline time.Time `json:"deadline,omitzero"`
}

// Launch is a session, and what a launcher needs to start its next run.
type Launch struct {
	Session
	// AccessToken is a credential for this session alone.
	AccessToken string `json:"access_token,omitempty"`
	// Notes are as in Minted.
	Notes []string `json:"notes,omitempty"`
	// Token is empty if there is nothing to start, because the session is not paused.
	Token   string           `json:"token,omitempty"`
	Digest  string           `json:"digest,omitempty"`
	Setting *receipt.Setting `json:"setting,omitempty"`
}

// SessionRun is what the shim learns of a session when a run of it starts.
type SessionRun struct {
	Role CommandRole `json:"role,omitempty"`
	Env  []string    `json:"env,omitempty"`
	// Timeout is the time until the deadline, if there is one.
	Timeout         time.Duration `json:"timeout_ns,omitempty"`
	IdleAfter       time.Duration `json:"idle_after_ns,omitempty"`
	PauseAtDeadline bool          `json:"pause_at_deadline,omitempty"`
	// Restores is set if the run begins with the files that OpenArchive gives.
	Restores bool `json:"restores,omitempty"`
}

// CredentialRequest asks for a credential that lasts for TTL.
type CredentialRequest struct {
	TTL grant.Duration `json:"ttl"`
}

// Credential stands for the one who asked for it, in calls about sessions and nowhere else.
type Credential struct {
	Credential string    `json:"credential"`
	Expires    time.Time `json:"expires"`
}

// Credential returns a credential to give to the sandbox service.
func (c *Client) Credential(ctx context.Context, ttl time.Duration) (Credential, error) {
	return call[Credential](ctx, c, "/v1/credentials", CredentialRequest{grant.Duration(ttl)})
}

// SessionClient makes the calls about sessions in the name of a credential's holder, whoever this process is.
type SessionClient struct{ c *Client }

// Sessions returns a client that presents a credential, an API key or an OIDC token.
func (c *Client) Sessions(credential string) *SessionClient {
	as := *c
	as.credentialFile, as.bearer = "", &credential
	return &SessionClient{&as}
}

// SessionPath returns the path of a session, in grantd's API and in the service's.
func SessionPath(ref string) string { return "/v1/sessions/" + url.PathEscape(ref) }

// Create records a session that is about to start.
func (s *SessionClient) Create(ctx context.Context, req NewSession) (Launch, error) {
	return call[Launch](ctx, s.c, "/v1/sessions", req)
}

// Find returns the caller's session or snapshot that ref names: by its name, its id or the start of it, or as FindRun
// names one of its runs.
func (s *SessionClient) Find(ctx context.Context, ref string) (Session, error) {
	return get[Session](ctx, s.c, SessionPath(ref))
}

// List returns the caller's sessions that have not ended, or else their snapshots, newest first.
func (s *SessionClient) List(ctx context.Context, snapshots bool) ([]Session, error) {
	return get[[]Session](ctx, s.c, "/v1/sessions?snapshots="+strconv.FormatBool(snapshots))
}

// TimeoutRequest moves a session's deadline to Timeout from now.
type TimeoutRequest struct {
	Timeout grant.Duration `json:"timeout,omitempty"`
}

// ResumeRequest asks for a paused session to go on. Without a timeout, it has the one that it was last given. OwnNode is as
// in NewSession.
type ResumeRequest struct {
	Timeout grant.Duration `json:"timeout,omitempty"`
	OwnNode bool           `json:"own_node,omitempty"`
}

// Resume marks a paused session as starting, for the caller to launch. Any other session is returned as it is.
func (s *SessionClient) Resume(ctx context.Context, ref string, req ResumeRequest) (Launch, error) {
	return call[Launch](ctx, s.c, SessionPath(ref)+"/resume", req)
}

// SetTimeout records a new deadline.
func (s *SessionClient) SetTimeout(ctx context.Context, ref string, timeout time.Duration) (Session, error) {
	return call[Session](ctx, s.c, SessionPath(ref)+"/timeout", TimeoutRequest{grant.Duration(timeout)})
}

// AbandonRequest names a sandbox that could not be started.
type AbandonRequest struct {
	Sandbox string `json:"sandbox"`
}

// Abandon takes back a Create or a Resume whose sandbox did not start.
func (s *SessionClient) Abandon(ctx context.Context, ref, sandbox string) error {
	_, err := call[struct{}](ctx, s.c, SessionPath(ref)+"/abandon", AbandonRequest{sandbox})
	return err
}

// End marks a session or a snapshot as ended, so that its stored files are deleted. It stops no sandbox.
func (s *SessionClient) End(ctx context.Context, ref string) error {
	_, err := call[struct{}](ctx, s.c, SessionPath(ref)+"/end", struct{}{})
	return err
}

// Archive describes the stored files of a session: its root file system's changes and its scratch paths.
type Archive struct {
	// ID comes from NewID.
	ID     string
	Size   int64
	SHA256 string
	// Snapshot makes a snapshot, with the archive's id and this Name, where otherwise the session is pausing.
	Snapshot bool
	Name     string
}

// KeepArchive stores an archive of the run's session, whose bytes body supplies. It can be repeated.
func (r *RunClient) KeepArchive(ctx context.Context, a Archive, body io.Reader) error {
	query := url.Values{
		"id": {a.ID}, "size": {strconv.FormatInt(a.Size, 10)}, "sha256": {a.SHA256},
		"snapshot": {strconv.FormatBool(a.Snapshot)}, "name": {a.Name},
	}
	resp, err := r.c.send(ctx, http.MethodPut, r.path("archive")+"?"+query.Encode(), io.NopCloser(body))
	if err != nil {
		return err
	}
	return decodeReply(resp, &struct{}{})
}

// OpenArchive returns the archive with which the run's session goes on.
func (r *RunClient) OpenArchive(ctx context.Context) (io.ReadCloser, error) {
	resp, err := r.c.send(ctx, http.MethodGet, r.path("archive"), nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}
