package console

import (
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// endTimeout bounds the ending of a job. At worst its run is marked lost, and its grant runs out.
const endTimeout = 10 * time.Second

// job is a run in a person's name, under a grant that was minted for it and whose token nobody else has. All that the
// console reads or changes in a workspace goes through one, and so is checked and logged path by path.
type job struct {
	*api.RunClient
	client *api.Client
	claims *grant.Claims
}

// startJob mints as much of the whole workspace as the policy allows, and starts a run under that.
func startJob(ctx context.Context, client *api.Client, w grant.Workspace, write bool, info api.RunInfo) (*job, error) {
	all := []string{grant.TypedPath("")}
	scope := grant.Scope{Read: all, Mode: grant.ReadOnly}
	if write {
		scope = grant.Scope{Read: all, Write: all}
	}
	minted, err := client.Mint(ctx, api.MintRequest{Workspace: w, Scope: scope, Fit: true})
	if err != nil {
		return nil, err
	}
	j := &job{RunClient: client.As(api.NewID()), client: client}
	j.claims, err = grant.Parse(minted.Token)
	if err != nil {
		return nil, err
	}
	if write && !j.claims.Mode.Writes() {
		err = api.Errorf(api.CodeDenied, "cannot write to %s: grantd's policy lets %s only read there", w, j.claims.User)
	} else {
		info.Kind, info.Command = api.KindAPI, append([]string{"grantfs", "console"}, info.Command...)
		_, err = client.StartRun(ctx, api.StartRequest{ID: j.ID(), Token: minted.Token, RunInfo: info})
	}
	if err != nil {
		return nil, errors.Join(err, client.Release(ctx, j.claims.ID))
	}
	return j, nil
}

// end finishes the run, with the status 1 if its work failed, and revokes the grant.
func (j *job) end(failed bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), endTimeout)
	defer cancel()
	var exit receipt.Exit
	if failed {
		exit.Workload = 1
	}
	return errors.Join(j.Finish(ctx, exit), j.client.Release(ctx, j.claims.ID))
}

// write calls work in a job of its own that may change the workspace.
func (v *visit) write(w grant.Workspace, info api.RunInfo, work func(*job) error) error {
	j, err := startJob(v.ctx, v.client, w, true, info)
	if err != nil {
		return err
	}
	failure := work(j)
	if err := j.end(failure != nil); err != nil {
		v.Log.Warn("cannot record the end of a run of the console", "run", j.ID(), "error", err)
	}
	return failure
}
