package auth

import (
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func TestAnAgentsSecretsNeedTheirOwnRight(t *testing.T) {
	p := load(t, `
access:
  - {names: "*", mint: {write: s3://data, secrets: db, models: "*"}}
  - {names: author, secrets_of: plan*}`)
	guest := p.Caller(Identity{Name: "guest"})
	for _, scope := range []grant.Scope{{Secrets: []string{"db"}}, {Models: []string{"gpt"}}} {
		for id, want := range map[string]string{"guest": "", "author": "planner", "planner": "planner", "root": "planner"} {
			req := api.MintRequest{Workspace: grant.Workspace{Bucket: "data"}, Agent: "planner", Scope: readAll.Over(scope)}
			claims, notes, err := p.Caller(Identity{Name: id, Owner: id == "root"}).Mint(req, time.Now())
			check(t, err)
			if claims.RootAgent != want || (len(notes) > 0) != (want == "") {
				t.Errorf("%s gets the secrets of %q, with the notes %q", id, claims.RootAgent, notes)
			}
			child, _, err := p.Delegate(claims, api.Delegation{Agent: "planner", Scope: scope}, time.Now())
			check(t, err)
			if child.RootAgent != want {
				t.Errorf("by delegating, %s gets the secrets of %q", id, child.RootAgent)
			}
			if err := guest.Admit(claims, time.Now()); (err == nil) != (want == "") {
				t.Errorf("to extend or widen the grant of %s, the guest gets %v", id, err)
			}
		}
	}
}
