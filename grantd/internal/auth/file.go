package auth

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
)

// policyFile is a policy as people write it.
type policyFile struct {
	Version  int           `yaml:"version"`
	APIKeys  []apiKey      `yaml:"api_keys"`
	Issuers  []issuerEntry `yaml:"issuers"`
	Access   []accessEntry `yaml:"access"`
	Requests []requestRule `yaml:"requests"`
	Sources  []sourceEntry `yaml:"sources"`
}

type sourceEntry struct {
	Repo  string   `yaml:"repo"`
	Paths []string `yaml:"paths"`
}

type apiKey struct {
	Name   string   `yaml:"name"`
	SHA256 digest   `yaml:"sha256"`
	Groups []string `yaml:"groups"`
}

type issuerEntry struct {
	URL      string `yaml:"url"`
	Audience string `yaml:"audience"`
	// Prefix keeps the issuer's names and groups apart from everyone else's.
	Prefix      string `yaml:"prefix"`
	NameClaim   string `yaml:"name_claim"`
	GroupsClaim string `yaml:"groups_claim"`
	Kubernetes  bool   `yaml:"kubernetes"`
	CAFile      string `yaml:"ca_file"`
	KeysFile    string `yaml:"keys_file"`
	// ClientSecretFile is for signing in to the console, at an issuer that has no public clients.
	ClientSecretFile string `yaml:"client_secret_file"`
}

type accessEntry struct {
	Names      []Name       `yaml:"names"`
	Groups     []Name       `yaml:"groups"`
	Roles      []Role       `yaml:"roles"`
	VouchesFor []Name       `yaml:"vouches_for"`
	Mint       *grant.Scope `yaml:"mint"`
	// SecretsOf names the agents whose own secrets, and keys for models, the caller's grants may use.
	SecretsOf []Name `yaml:"secrets_of"`
}

type requestRule struct {
	Agents  []Name       `yaml:"agents"`
	Users   []Name       `yaml:"users"`
	Approve *grant.Scope `yaml:"approve"`
	Refuse  string       `yaml:"refuse"`
}

// Role is a right that goes beyond one's own grants and runs.
type Role string

// The roles.
const (
	Admin    Role = "admin"    // may do anything
	Node     Role = "node"     // may start runs for the agents that it vouches for
	Auditor  Role = "auditor"  // sees every grant, run and scope request
	Approver Role = "approver" // sees every scope request, and decides those within what it may mint
)

// UnmarshalText refuses an unknown role.
func (r *Role) UnmarshalText(text []byte) error {
	*r = Role(text)
	if !slices.Contains([]Role{Admin, Node, Auditor, Approver}, *r) {
		return fmt.Errorf("%q is not a role: use admin, node, auditor or approver", text)
	}
	return nil
}

// Name matches one name or, if it ends in *, all that start alike.
type Name string

// UnmarshalText refuses a pattern that could never match what its writer meant.
func (n *Name) UnmarshalText(text []byte) error {
	*n = Name(text)
	if *n == "" || strings.TrimSpace(string(text)) != string(text) ||
		strings.ContainsAny(strings.TrimSuffix(string(text), "*"), "*?,") {
		return fmt.Errorf("%q is not a name: give one name, or the start of several followed by *", text)
	}
	return nil
}

func matchAny(patterns []Name, name string) bool {
	return slices.ContainsFunc(patterns, func(p Name) bool {
		start, wild := strings.CutSuffix(string(p), "*")
		return name == start || wild && strings.HasPrefix(name, start)
	})
}

type digest [sha256.Size]byte

func (d *digest) UnmarshalText(text []byte) error {
	sum, err := hex.DecodeString(string(text))
	if err != nil || len(sum) != len(d) {
		// The text is left out, because the likely mistake is to paste the key itself.
		return fmt.Errorf("sha256 must be %d hex digits, as `grantd api-key` prints them", hex.EncodedLen(len(d)))
	}
	*d = digest(sum)
	return nil
}
