package broker_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func TestASecretForCertainRequests(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var arrived atomic.Int32
	w.upstream(func(rw http.ResponseWriter, r *http.Request) {
		arrived.Add(1)
		fmt.Fprint(rw, r.Method, " ", r.RequestURI, " ", r.Header.Get("Authorization") == "Bearer "+value, r.Header["X-Forwarded-Prefix"])
	})
	run := w.Run(w.Mint(naming("up GET /issues/**", "up POST /issues/*/comments")))
	variables, err := run.Environment(w.ctx, gateway)
	if err != nil || !slices.Equal(variables, []api.Variable{{Name: "UP_URL", Value: gateway + "/secrets/up"}}) {
		t.Errorf("the variables are %v (%v)", variables, err)
	}
	w.want(w.send(run, "GET", "/secrets/up/issues/1?q=1", nil, "X-Forwarded-Prefix", "/admin"), 200, "GET /api/issues/1?q=1 true []")
	w.want(w.send(run, "POST", "/secrets/up/issues/1/comments", nil), 200, "POST /api/issues/1/comments true")
	w.want(w.send(run, "DELETE", "/secrets/up/issues/1", nil), 403, "--secret 'up DELETE /issues/1'")
	w.want(w.send(run, "GET", "/secrets/up", nil), 403, "--secret 'up GET /'")
	w.want(w.send(run, "POST", "/secrets/up/issues/1%2Fx/comments", nil), 403, "servers differ")
	w.want(w.send(run, "POST", "/secrets/up/issues/1/comments", nil, "X-HTTP-Method-Override", "DELETE"), 403, "another method")
	w.wantError(errOf(run.Secret(w.ctx, "up")), api.CodeDenied, "keeps it out of sandboxes")
	if arrived.Load() != 2 {
		t.Errorf("%d requests arrived, want 2", arrived.Load())
	}

	// A value in the sandbox's hands could be used for anything.
	for _, as := range []api.SecretUse{{}, {As: api.InEnv}} {
		w.set(platform, "up", value, as)
		w.wantError(errOf(run.Secret(w.ctx, "up")), api.CodeDenied, "has no upstream")
		w.wantError(errOf(run.Environment(w.ctx, gateway)), api.CodeDenied, "has no upstream")
	}
	var requests []string
	w.check(w.Client.Events(w.ctx, run.ID(), func(e receipt.Event) error {
		if e.Kind == receipt.Requested {
			requests = append(requests, e.Target)
		}
		return nil
	}))
	if !slices.Equal(requests, []string{"up GET /issues/1", "up POST /issues/1/comments"}) {
		t.Errorf("the log has the requests %q", requests)
	}
}

func TestEgressRulesBoundAUsersOwnUpstream(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	alice := w.Remote("alice")
	w.check(w.trySet(alice, api.Owner{}, "mine", value, api.SecretUse{As: api.Injected, Upstream: "http://127.0.0.1:9/api"}))
	run := w.Run(w.mint(alice, "planner", grant.Scope{Secrets: []string{"mine"}, Egress: []string{"GET http://127.0.0.1:9/api/a"}}))
	w.want(w.send(run, "GET", "/secrets/mine/b", nil), 403, "--egress 'GET http://127.0.0.1:9/api/b'")
	w.want(w.send(run, "GET", "/secrets/mine/a?_method=PUT", nil), 403, "another method")
	// The grant allows this one, so it comes as far as the rule for addresses.
	w.want(w.send(run, "GET", "/secrets/mine/a", nil), 403, "only a secret that an administrator set")
}
