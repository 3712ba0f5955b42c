package e2b

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
)

// The keys of a sandbox's metadata that say which grant it gets.
const (
	reservedKeys = "grantfs."
	tokenKey     = reservedKeys + "token"
	workspaceKey = reservedKeys + "workspace"
	scopeKey     = reservedKeys + "scope"
	agentKey     = reservedKeys + "agent"
	nameKey      = reservedKeys + "name"
)

// defaultTimeout is the SDKs' own.
const defaultTimeout = 5 * time.Minute

// timeoutRequest is the part of a request that says for how many seconds from now a sandbox may run.
type timeoutRequest struct {
	Timeout *int32 `json:"timeout"`
}

func (t timeoutRequest) timeout() (time.Duration, error) {
	switch {
	case t.Timeout == nil:
		return defaultTimeout, nil
	case *t.Timeout < 0:
		return 0, api.Errorf(api.CodeInvalid, "a timeout cannot be negative")
	}
	// To grantd zero means never, and to the SDKs at once.
	return time.Duration(max(*t.Timeout, 1)) * time.Second, nil
}

// createRequest is what the SDKs send to create a sandbox.
type createRequest struct {
	timeoutRequest
	TemplateID string            `json:"templateID"`
	Metadata   map[string]string `json:"metadata"`
	EnvVars    map[string]string `json:"envVars"`
	AutoPause  bool              `json:"autoPause"`
	Internet   *bool             `json:"allow_internet_access"`
	Network    network           `json:"network"`

	MCP          map[string]json.RawMessage `json:"mcp"`
	IAM          map[string]json.RawMessage `json:"iam"`
	VolumeMounts []json.RawMessage          `json:"volumeMounts"`
}

// session returns the session that the request asks for. snapshot is nil unless the template is one.
func (c *createRequest) session(snapshot *api.Session) (api.NewSession, error) {
	timeout, err := c.timeout()
	s := api.NewSession{
		SessionSpec: api.SessionSpec{Image: c.TemplateID, PauseAtDeadline: c.AutoPause},
		Timeout:     grant.Duration(timeout),
	}
	switch {
	case err != nil:
		return s, err
	case c.MCP != nil:
		return s, unsupported("the option mcp", "start the MCP server as a command, and reach it at its port")
	case len(c.IAM) > 0:
		return s, unsupported("the option iam", "give the sandbox a secret in "+scopeKey)
	case len(c.VolumeMounts) > 0:
		return s, unsupported("mounting a volume", "to keep files between sandboxes, name a workspace in "+workspaceKey)
	}
	for _, name := range slices.Sorted(maps.Keys(c.EnvVars)) {
		if strings.Contains(name, "=") {
			return s, api.Errorf(api.CodeInvalid, "the name of the variable %.40q has = in it", name)
		}
		s.Env = append(s.Env, name+"="+c.EnvVars[name])
	}
	if err := readMetadata(c.Metadata, &s); err != nil {
		return s, err
	}
	reach, err := c.Network.reach(c.Internet)
	if err != nil {
		return s, err
	}
	switch {
	case snapshot != nil:
		s.Image, s.Snapshot = "", snapshot.ID
		return s, reach.check(snapshot.Claims, "the snapshot")
	case s.Token != "":
		claims, err := grant.Parse(s.Token)
		if err != nil {
			return s, api.Errorf(api.CodeInvalid, "metadata %s: %v", tokenKey, err)
		}
		return s, reach.check(claims, "the token")
	}
	return s, reach.apply(&s)
}

// readMetadata takes the grant from metadata, and keeps all but the token as labels, which are listed.
func readMetadata(metadata map[string]string, s *api.NewSession) error {
	s.Labels = maps.Clone(metadata)
	delete(s.Labels, tokenKey)
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if !strings.HasPrefix(strings.ToLower(key), reservedKeys) {
			continue
		}
		value := strings.TrimSpace(metadata[key])
		var err error
		switch key {
		case tokenKey:
			s.Token = value
		case workspaceKey:
			s.Workspace, err = grant.ParseWorkspace(value)
		case scopeKey:
			if s.Scope, err = conf.Decode[grant.Scope]("the scope", []byte(value)); err == nil && s.Scope.IsZero() {
				value = ""
			}
		case agentKey:
			s.Agent = value
		case nameKey:
			s.Name = value
		default:
			err = fmt.Errorf("there is no such key; there are %s", strings.Join([]string{tokenKey, workspaceKey, scopeKey, agentKey, nameKey}, ", "))
		}
		if err == nil && value == "" {
			// Most likely a variable was not set, and the sandbox would get another grant than was meant.
			err = errors.New("it is empty; give it a value, or leave it out")
		}
		if err != nil {
			return api.Errorf(api.CodeInvalid, "metadata %.40s: %v", key, err)
		}
	}
	return nil
}
