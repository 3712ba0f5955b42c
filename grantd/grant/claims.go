package grant

import "time"

// Mode says what becomes of a run's writes.
type Mode string

// The modes, from least authority to most. The empty mode grants no writes.
const (
	ReadOnly Mode = "read-only"
	Review   Mode = "review"
	Direct   Mode = "direct"
)

// Claims is the payload of a grant. An absent or empty claim grants nothing.
type Claims struct {
	Version   int       `json:"ver"`
	Issuer    string    `json:"iss"`
	User      string    `json:"sub"`
	Agent     string    `json:"aud"`
	ID        string    `json:"jti"`
	IssuedAt  int64     `json:"iat"`
	NotBefore int64     `json:"nbf"`
	Expires   int64     `json:"exp"`
	Workspace Workspace `json:"workspace"`
	// Chain holds the ids of the grant's ancestors, root first.
	Chain []string `json:"chain,omitempty"`

	Mode    Mode     `json:"mode,omitempty"`
	Allow   []string `json:"allow_patterns,omitempty"`
	Deny    []string `json:"deny_patterns,omitempty"`
	Protect []string `json:"protect_patterns,omitempty"`
	Scratch []string `json:"scratch_patterns,omitempty"`
	// Write and Outputs are paths with no slash at either end; "/" is the whole workspace.
	Write   []string `json:"write_prefixes,omitempty"`
	Outputs string   `json:"outputs_prefix,omitempty"`

	Memory  int64   `json:"memory_bytes,omitempty"`
	CPUs    float64 `json:"cpus,omitempty"`
	Pids    int64   `json:"pids,omitempty"`
	Disk    int64   `json:"disk_bytes,omitempty"`
	Capture bool    `json:"capture,omitempty"`
	MayAsk  bool    `json:"may_ask,omitempty"`
}

// Expiry returns the moment at which the grant runs out.
func (c *Claims) Expiry() time.Time { return time.Unix(c.Expires, 0) }
