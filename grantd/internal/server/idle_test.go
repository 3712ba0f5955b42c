package server_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func TestADenyPatternThatHidesNothingIsNoted(t *testing.T) {
	w := newFixture(t)
	for _, path := range []string{"src/.env", "src/keys/a", "src/tls.pem", "docs/draft"} {
		w.Put(path, "x")
	}
	idle := func(by *api.Client, read string, deny ...string) (patterns []string) {
		scope := grant.Scope{Read: []string{read}, Deny: deny}
		notes := must(by.Mint(w.ctx, api.MintRequest{Workspace: w.Workspace, Scope: scope, CheckDenies: true}))(t).Notes
		for _, note := range slices.DeleteFunc(notes, func(note string) bool { return !strings.Contains(note, "hides nothing") }) {
			patterns = append(patterns, strings.Split(note, `"`)[1])
		}
		return patterns
	}
	wantList(t, "in all", idle(w.Client, "**", ".env", ".evn", "keys/", "./keys", "*.pem", "draft"), ".evn", "./keys")
	wantList(t, "in src", idle(w.Client, "src", ".env", "draft"), "draft")
	// The policy hides these from alice, so she does not learn that there is one.
	wantList(t, "for alice", idle(w.Remote("alice"), "**", ".env", "*.pem", "tls.*"), "*.pem", "tls.*")
}
