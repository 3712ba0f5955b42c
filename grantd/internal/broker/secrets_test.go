package broker_test

import (
	"bytes"
	"database/sql"
	"encoding/base64"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const gateway = "http://127.0.0.1:1"

func (w *world) wantSecret(run *api.RunClient, name, want string) {
	w.t.Helper()
	if got, err := run.Secret(w.ctx, name); err != nil || string(got) != want {
		w.t.Errorf("the secret %s is %q (%v), want %q", name, got, err, want)
	}
}

func TestOwners(t *testing.T) {
	t.Parallel()
	w, plain := newWorld(t), api.SecretUse{}
	alice, bob, planner := w.Remote("alice"), w.Remote("bob"), w.Remote("planner")

	w.wantError(w.trySet(alice, platform, "db", value, plain), api.CodeDenied, "only an administrator")
	w.wantError(w.trySet(alice, user("bob"), "db", value, plain), api.CodeDenied, "user bob")
	w.wantError(w.trySet(alice, agent("planner"), "db", value, plain), api.CodeDenied, "agent planner")
	w.wantError(w.trySet(alice, agent(""), "db", value, plain), api.CodeInvalid, "owner")

	root := w.mint(alice, "planner", naming("db"))
	run := w.Run(root)
	minted, err := run.Delegate(w.ctx, api.Delegation{Agent: "builder", Scope: naming("db")})
	w.check(err)
	child := w.Run(minted.Token)
	w.set(agent("builder"), "db", "of the builder", plain)
	w.check(w.trySet(bob, api.Owner{}, "db", "of the user bob", plain))
	w.wantError(errOf(child.Secret(w.ctx, "db")), api.CodeNotFound, "neither the user alice, the agent planner nor the platform")
	w.wantError(errOf(child.Environment(w.ctx, gateway)), api.CodeNotFound, "grantfs secret set db")

	// Each owner's secret comes before those already set, and what the child's own agent has never counts.
	for _, step := range []struct {
		by    *api.Client
		owner api.Owner
	}{{w.Client, platform}, {planner, agent("planner")}, {alice, user("alice")}} {
		w.check(w.trySet(step.by, step.owner, "db", "of "+step.owner.String(), plain))
		w.wantSecret(run, "db", "of "+step.owner.String())
		w.wantSecret(child, "db", "of "+step.owner.String())
	}

	w.check(errOf(bob.RemoveSecret(w.ctx, api.SecretRef{Name: "db"})))
	w.wantSecret(w.Run(w.mint(bob, "planner", naming("db"))), "db", "of platform") // bob has no right to the agent's

	for by, want := range map[*api.Client]int{alice: 1, planner: 1, w.Remote("auditor"): 4} {
		if list, err := by.Secrets(w.ctx); err != nil || len(list) != want {
			t.Errorf("got %v (%v), want %d secrets", list, err, want)
		}
	}
	w.wantError(errOf(bob.RemoveSecret(w.ctx, api.SecretRef{Owner: user("alice"), Name: "db"})), api.CodeDenied, "user alice")
	w.check(errOf(alice.RemoveSecret(w.ctx, api.SecretRef{Name: "db"})))
	w.wantError(errOf(alice.RemoveSecret(w.ctx, api.SecretRef{Name: "db"})), api.CodeNotFound, "user alice has no secret db")
	w.Restart()
	w.wantSecret(run, "db", "of agent planner")
	w.wantError(errOf(bob.As(run.ID()).Secret(w.ctx, "db")), api.CodeNotFound, "no run")
}

func TestProjections(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.set(platform, "key", "\x00\xffbinary\n", api.SecretUse{})
	w.set(platform, "db.password", value, api.SecretUse{As: api.InEnv})
	w.set(platform, "clash", value, api.SecretUse{As: api.InEnv, Variable: "DB_PASSWORD"})
	w.set(platform, "tracker", value, api.SecretUse{As: api.Injected, Upstream: "https://tracker.example"})
	w.set(platform, "provider", value, api.SecretUse{As: api.Internal})

	run := w.Run(w.Mint(naming("key", "db.password", "tracker")))
	variables, err := run.Environment(w.ctx, gateway)
	want := []api.Variable{{Name: "DB_PASSWORD", Value: value, Secret: "db.password"}, {Name: "TRACKER_URL", Value: gateway + "/secrets/tracker"}}
	if err != nil || !slices.Equal(variables, want) {
		t.Errorf("the variables are %v (%v), want %v", variables, err, want)
	}
	for range 3 {
		w.wantSecret(run, "key", "\x00\xffbinary\n")
	}
	w.wantError(errOf(run.Secret(w.ctx, "tracker")), api.CodeDenied, "$TRACKER_URL")
	// What the grant does not name is refused alike, whether or not it exists.
	w.wantError(errOf(run.Secret(w.ctx, "clash")), api.CodeDenied, "--secret clash")
	w.wantError(errOf(run.Secret(w.ctx, "absent")), api.CodeDenied, "--secret absent")
	w.want(w.send(run, "GET", "/secrets/db.password/x", nil), 400, "has no upstream")
	w.wantUses(run, map[string]int64{
		"secret db.password: in the variable DB_PASSWORD, from platform": 1,
		"secret key: read on demand, from platform":                      3,
		"refused tracker: its owner keeps it out of sandboxes":           1,
		"refused clash: the grant does not name that secret":             1,
		"refused absent: the grant does not name that secret":            1,
	})
	w.wantError(errOf(run.Secret(w.ctx, "key")), api.CodeConflict, "has finished")

	w.wantError(errOf(w.Run(w.Mint(naming("provider"))).Secret(w.ctx, "provider")), api.CodeNotFound, "has one for runs")
	w.wantError(errOf(w.Run(w.Mint(naming("clash", "db.password"))).Environment(w.ctx, gateway)), api.CodeConflict, "DB_PASSWORD")

	token := w.Mint(naming("key"))
	run = w.Run(token)
	status, err := w.Client.GrantStatus(w.ctx, token)
	w.check(err)
	w.check(errOf(w.Client.Revoke(w.ctx, status.Claims.ID)))
	w.wantError(errOf(run.Secret(w.ctx, "key")), api.CodeRevoked, "revoked")

	t.Run("bad input", func(t *testing.T) { testBadSecrets(w.in(t)) })
}

func testBadSecrets(w *world) {
	env := func(variable string) api.SecretUse { return api.SecretUse{As: api.InEnv, Variable: variable} }
	inject := func(upstream, header string) api.SecretUse {
		return api.SecretUse{As: api.Injected, Upstream: upstream, Header: header}
	}
	const site = "https://a.example"
	for _, c := range []struct {
		name, value string
		use         api.SecretUse
		want        string
	}{
		{"PATH", value, api.SecretUse{}, "reserved"},
		{"a=" + value, value, api.SecretUse{}, "a secret's name"},
		{"ld-preload", value, env(""), "LD_PRELOAD is reserved"},
		{"a", value, env("GRANTFS_GRANT"), "reserved"},
		{"a", value, env("https_proxy"), "reserved"},
		{"a", value, env("OPENAI_API_KEY"), "reserved"},
		{"openai.base", value, inject(site, ""), "OPENAI_BASE_URL is reserved"},
		{"a", value, env("A=" + value), "a variable's name"},
		{"a", "short", env(""), "8 to 65536 bytes"},
		{"a", strings.Repeat("x", api.MaxSecretSize+1), env(""), "8 to 65536 bytes"},
		{"a", value + "\x00", env(""), "no NUL"},
		{"a", value, api.SecretUse{As: "file"}, "projection"},
		{"a", value, api.SecretUse{Upstream: site}, "only an injected secret"},
		{"a", value + "\r\nX: y", inject(site, ""), "one line"},
		{"a", value, inject("", ""), "upstream"},
		{"a", value, inject("ftp://a.example:21", ""), "upstream"},
		{"a", value, inject("https://u:VALUE@a.example", ""), "upstream"},
		{"a", value, inject(site+"/?key=VALUE", ""), "upstream"},
		{"a", value, inject(site+"/a/../b", ""), "upstream"},
		{"a", value, inject(site, "X-Key: "+value), "{} for the value"},
		{"a", value, inject(site, "X-Key: {} "+value), "not encrypted"},
		{"a", value, inject(site, "Host: {}"), "HTTP's own"},
	} {
		w.wantError(w.trySet(w.Client, platform, c.name, c.value, c.use), api.CodeInvalid, c.want)
	}
}

func TestKeyAndLedgerAreEachUselessAlone(t *testing.T) {
	t.Parallel()
	w, dir := &world{t: t, ctx: t.Context()}, t.TempDir()
	file, key := filepath.Join(dir, "ledger.db"), filepath.Join(dir, "key")
	l, err := ledger.Open(w.ctx, file)
	w.check(err)
	defer l.Close()
	open := func(key string) (*broker.Broker, error) {
		v, err := broker.OpenVault(w.ctx, l, key, true)
		return broker.New(l, slog.New(slog.DiscardHandler), v), err
	}
	first, err := open(key)
	w.check(err)
	admin := &auth.Caller{Identity: auth.Identity{Name: "root", Owner: true}}
	for name, as := range map[string]api.Projection{"a": api.Internal, "b": api.Internal, "c": api.OnDemand} {
		req := api.SetSecretRequest{SecretRef: api.SecretRef{Owner: platform, Name: name}, SecretUse: api.SecretUse{As: as}, Value: []byte(value)}
		w.check(errOf(first.SetSecret(w.ctx, admin, req)))
	}
	for _, suffix := range []string{"", "-wal"} {
		content, err := os.ReadFile(file + suffix)
		w.check(err)
		if bytes.Contains(content, []byte("VALUE")) || bytes.Contains(content, []byte(base64.StdEncoding.EncodeToString([]byte(value)))) {
			t.Errorf("ledger.db%s holds the value", suffix)
		}
	}
	if info, err := os.Stat(key); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key's file is %v (%v)", info, err)
	}

	// At an owner's limit, a secret can be replaced and none can be added.
	stored, err := l.Secrets.Get(w.ctx, api.SecretRef{Owner: platform, Name: "a"})
	w.check(err)
	w.check(l.Secrets.Set(w.ctx, *stored, 3))
	stored.Name = "d"
	if !errors.Is(l.Secrets.Set(w.ctx, *stored, 3), ledger.ErrCondition) {
		t.Error("a fourth secret passed a limit of three")
	}

	replica, err := open(key)
	w.check(err)
	if got, err := replica.Credential(w.ctx, platform, "a"); err != nil || got != value {
		t.Errorf("a second broker with the key read %q (%v)", got, err)
	}
	w.wantError(errOf(replica.Credential(w.ctx, platform, "c")), api.CodeNotFound, "--platform --internal")

	other := filepath.Join(dir, "other")
	w.wantError(errOf(open(other)), "", "no such file")
	w.check(os.WriteFile(other, []byte(strings.Repeat("ab", 32)), 0o600))
	w.wantError(errOf(open(other)), "", "another key")
	w.check(os.WriteFile(other, []byte("ab"), 0o600))
	w.wantError(errOf(open(other)), "", "64 hex digits")

	db, err := sql.Open("sqlite", file)
	w.check(err)
	defer db.Close()
	for _, edit := range []struct{ name, set, want string }{
		{"c", `info = replace(info, 'on-demand', 'internal')`, "altered"},
		{"b", `sealed = (SELECT sealed FROM secrets WHERE name = 'a')`, "altered"},
		{"b", `(info, sealed) = (SELECT info, sealed FROM secrets WHERE name = 'a')`, "altered"},
		{"a", `sealed = 'v2:'`, "format"},
	} {
		w.check(errOf(db.ExecContext(w.ctx, `UPDATE secrets SET `+edit.set+` WHERE name = $1`, edit.name)))
		w.wantError(errOf(replica.Credential(w.ctx, platform, edit.name)), "", edit.want)
	}
}
