package e2b

import (
	"crypto/sha256"
	"encoding/hex"
	"math"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
)

// defaultTemplate is what the SDKs send if their caller names none.
const defaultTemplate = "base"

// The states of a sandbox that has not ended.
const (
	running = "running"
	paused  = "paused"
)

// sandbox is a session as the SDKs read it. The Python one requires every field that is not omitted when empty.
type sandbox struct {
	SandboxID   string            `json:"sandboxID"`
	TemplateID  string            `json:"templateID"`
	ClientID    string            `json:"clientID"`
	EnvdVersion string            `json:"envdVersion"`
	Domain      string            `json:"domain"`
	State       string            `json:"state"`
	StartedAt   time.Time         `json:"startedAt"`
	EndAt       time.Time         `json:"endAt"`
	CPUCount    int               `json:"cpuCount"`
	MemoryMB    int64             `json:"memoryMB"`
	DiskSizeMB  int64             `json:"diskSizeMB"`
	Metadata    map[string]string `json:"metadata"`
	Lifecycle   struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
	Network struct {
		AllowOut           []string `json:"allowOut"`
		AllowPublicTraffic bool     `json:"allowPublicTraffic"`
	} `json:"network"`

	EnvdAccessToken    string `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
}

func (c *call) describe(s api.Session) sandbox {
	box := sandbox{
		SandboxID: s.ID, TemplateID: s.Image, ClientID: "grantfs", EnvdVersion: envd.Version, Domain: domainOf(c.r.Host),
		State: stateOf(s), StartedAt: s.Created.UTC(), EndAt: s.Deadline.UTC(), Metadata: s.Labels,
		CPUCount: cpuCount(s), MemoryMB: s.Claims.Memory >> 20, DiskSizeMB: s.Claims.Disk >> 20,
	}
	if s.Deadline.IsZero() {
		box.EndAt = s.Claims.Expiry().UTC()
	}
	box.Lifecycle.OnTimeout, box.Lifecycle.AutoResume = "kill", true
	if s.PauseAtDeadline {
		box.Lifecycle.OnTimeout = "pause"
	}
	box.Network.AllowOut = s.Claims.Egress
	return box
}

// connection describes a sandbox with what it takes to use it.
func (c *call) connection(l api.Launch) sandbox {
	box := c.describe(l.Session)
	box.EnvdAccessToken, box.TrafficAccessToken = l.AccessToken, l.AccessToken
	return box
}

func cpuCount(s api.Session) int { return int(math.Ceil(s.Claims.CPUs)) }

// stateOf is empty for a session that has ended, and for a snapshot.
func stateOf(s api.Session) string {
	switch s.State {
	case api.SessionStarting, api.SessionRunning:
		return running
	case api.SessionPausing, api.SessionPaused:
		return paused
	}
	return ""
}

// domainOf returns the name below which getHost puts sandboxes' ports: the one at which the caller found the service.
// No name lies below an address, but those below localhost lead to loopback.
func domainOf(host string) string {
	u := url.URL{Host: host}
	if address, err := netip.ParseAddr(u.Hostname()); err != nil || !address.IsLoopback() {
		return host
	}
	if u.Port() == "" {
		return "localhost"
	}
	return net.JoinHostPort("localhost", u.Port())
}

func (c *call) create() error {
	req, err := read[createRequest](c)
	if err != nil {
		return err
	}
	snapshot, err := c.snapshotNamed(req.TemplateID)
	if err != nil {
		return err
	}
	if req.TemplateID == defaultTemplate {
		req.TemplateID = c.defaultImage
	}
	session, err := req.session(snapshot)
	if err != nil {
		return err
	}
	// Names are unique, so a name that comes from the key makes a repeated request find the first one's sandbox.
	key := c.r.Header.Get("Idempotency-Key")
	repeatable := key != "" && session.Name == ""
	if repeatable {
		sum := sha256.Sum256([]byte(key))
		session.Name = "key-" + hex.EncodeToString(sum[:16])
	}
	l, err := c.caller.Create(c.r.Context(), session)
	if repeatable && api.CodeOf(err) == api.CodeConflict {
		l, err = c.caller.Resume(c.r.Context(), session.Name, 0)
	}
	if err != nil {
		return err
	}
	envd.WriteJSON(c.w, http.StatusCreated, c.connection(l))
	return nil
}

// snapshotNamed returns the caller's snapshot with exactly that id or name, or nil.
func (c *call) snapshotNamed(template string) (*api.Session, error) {
	if template == "" || strings.ContainsAny(template, "/:@") || template[0] == '.' {
		return nil, nil
	}
	s, err := c.caller.Find(c.r.Context(), template)
	switch code := api.CodeOf(err); {
	case code == api.CodeNotFound, code == api.CodeInvalid:
		return nil, nil
	case err != nil:
		return nil, err
	case s.ID == template && s.State != api.SessionSnapshot:
		return nil, api.Errorf(api.CodeNotFound, "%s is not a snapshot, or it was deleted", template)
	case s.State != api.SessionSnapshot || s.ID != template && s.Name != template:
		return nil, nil
	}
	return &s, nil
}

// find returns the sandbox in the path, unless it has ended.
func (c *call) find() (api.Session, error) {
	s, err := c.caller.Find(c.r.Context(), c.id)
	if err == nil && (s.ID == "" || stateOf(s) == "") {
		err = api.Errorf(api.CodeNotFound, "sandbox %.80s has ended", c.id)
	}
	return s, err
}

func (c *call) show() error {
	s, err := c.find()
	if err == nil {
		envd.WriteJSON(c.w, http.StatusOK, c.describe(s))
	}
	return err
}

func (c *call) connect() error { return c.wake(http.StatusOK) }

// resume is what older SDKs call for a paused sandbox.
func (c *call) resume() error { return c.wake(http.StatusCreated) }

func (c *call) wake(status int) error {
	timeout, err := c.readTimeout()
	if err != nil {
		return err
	}
	l, err := c.caller.Resume(c.r.Context(), c.id, timeout)
	if err == nil {
		envd.WriteJSON(c.w, status, c.connection(l))
	}
	return err
}

func (c *call) readTimeout() (time.Duration, error) {
	req, err := read[timeoutRequest](c)
	if err != nil {
		return 0, err
	}
	return req.timeout()
}

func (c *call) setTimeout() error {
	timeout, err := c.readTimeout()
	if err == nil {
		_, err = c.caller.SetTimeout(c.r.Context(), c.id, timeout)
	}
	return c.done(err)
}

// pause keeps only files. It cannot refuse a request to keep memory, which some SDKs make unasked.
func (c *call) pause() error {
	wasRunning, err := c.caller.Pause(c.r.Context(), c.id)
	if err == nil && !wasRunning {
		err = api.Errorf(api.CodeConflict, "sandbox %.80s is paused already", c.id)
	}
	return c.done(err)
}

func (c *call) kill() error {
	_, err := c.caller.Stop(c.r.Context(), c.id, control.StopRequest{})
	return c.done(err)
}
