package integration

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/postgres"
)

// replica is a grantd, with a client on its own socket.
type replica struct {
	*rig.Daemon
	*api.Client
	socket, address string
}

// replicated is a rig whose grantd is two replicas, a and b, on one PostgreSQL.
type replicated struct {
	*rig.Rig
	postgres *postgres.Server
	a, b     *replica
	// balancer is a load balancer in front of both.
	balancer *rig.Link
}

// newReplicated starts the replicas with further configuration. route gives the address at which replica a finds PostgreSQL.
func newReplicated(t testing.TB, config string, route func(r *rig.Rig, direct string) string) *replicated {
	r := &replicated{Rig: rig.New(t, rig.Options{Files: tlsFiles(t)})}
	admit(r.Rig, "node-1", "access: [{names: node-1, roles: [node, auditor], vouches_for: builder}]")
	r.postgres = startPostgres(r.Rig)
	_, ledger := newLedger(r.Rig, r.postgres)
	start := func(name, address, ledger string) *replica {
		file, socket := "/etc/grantfs/"+name+".yaml", "/run/grantfs/"+name+".sock"
		r.WriteFile(file, ledger+tlsConfig(address)+config)
		d := r.Grantd.Twin(socket, "--config", file, "--socket", socket, "--state-dir", r.TempDir())
		d.Start()
		client, err := api.New(socket)
		r.Check(err)
		return &replica{d, client, socket, address}
	}
	r.a = start("a", "127.0.0.1:7441", strings.Replace(ledger, r.postgres.Address, route(r.Rig, r.postgres.Address), 1))
	r.b = start("b", "127.0.0.1:7442", ledger)
	r.balancer = r.Link("127.0.0.1", r.a.address, r.b.address)
	r.use(r.balancer.Address)
	return r
}

func (r *replicated) For(t rig.T) *replicated {
	sub := *r
	sub.Rig = r.Rig.For(t)
	return &sub
}

// use points the node at an address, for the runs that start from now on.
func (r *replicated) use(address string) { r.SetNode(remoteNode(address)) }

func (r *replicated) mint(at *api.Client, scope grant.Scope) (token, id string) {
	minted, err := at.Mint(context.Background(), api.MintRequest{Workspace: grant.Workspace{Bucket: rig.Bucket}, Agent: rig.Agent, Scope: scope})
	r.Check(err)
	claims, err := grant.Parse(minted.Token)
	r.Check(err)
	return minted.Token, claims.ID
}

// startRun starts a run as a node would, but with no mount.
func startRun(at *api.Client, token string) (*api.RunClient, error) {
	req := api.StartRequest{ID: api.NewID(), Token: token, RunInfo: api.RunInfo{Kind: api.KindMount}}
	_, err := at.StartRun(context.Background(), req)
	return at.As(req.ID), err
}

// textCut is a cut that gives each of its files the same text.
type textCut struct {
	api.Cut
	text string
}

func newTextCut(text string, paths ...string) *textCut {
	c := &textCut{api.Cut{ID: api.NewID()}, text}
	for _, path := range paths {
		c.Changes = append(c.Changes, api.Change{
			Op: api.OpPut, Path: path, Attr: api.Attr{Mode: api.TypeFile | 0o644}, Content: []api.Piece{{Size: int64(len(text))}},
		})
	}
	return c
}

// send returns how many of the cut's files were published.
func (c *textCut) send(run *api.RunClient) (published int, err error) {
	result, err := run.Commit(context.Background(), &c.Cut, func(_ int, w io.Writer) error {
		_, err := io.WriteString(w, c.text)
		return err
	})
	if err != nil {
		return 0, err
	}
	for _, r := range result.Results {
		if r.Outcome == api.Published {
			published++
		}
	}
	return published, nil
}
