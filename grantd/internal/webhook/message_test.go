package webhook

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func TestEachEventIsPutInWords(t *testing.T) {
	run := &api.Run{ID: "0123456789", Agent: "builder", Review: api.ReviewHeld, Exit: &receipt.Exit{Workload: 3}}
	low := &api.Grant{Claims: &grant.Claims{ID: "abcdef0123", Budget: 5_000_000}, Spent: 4_100_000}
	for want, u := range map[string]api.Update{
		"Run 01234567 holds changes for review":         {Kind: api.UpdateHeld, Run: run},
		"Status: exit 3":                                {Kind: api.UpdateEnded, Run: run},
		"has spent $4.10 of its budget of $5.00":        {Kind: api.UpdateBudget, Grant: low},
		"wait for review: grantfs runs show 01234567\"": {Kind: api.UpdateEnded, Run: run},
	} {
		if body, err := Slack.body(u); err != nil || !strings.Contains(string(body), want) {
			t.Errorf("got %s, %v; want %q", body, err, want)
		}
	}
}
