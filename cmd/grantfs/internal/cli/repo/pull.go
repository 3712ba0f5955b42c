package repo

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/pull"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

// Pull makes branches of the work in a run's fork. An empty branch means one that is named after the run.
func (r *Repo) Pull(run api.Run, branch string) (result pull.Result, err error) {
	id := report.ShortID(run.ID)
	g, err := r.client.FindGrant(r.cmd.Context(), run.Grant)
	if err != nil {
		return result, fmt.Errorf("cannot pull run %s: %w", id, err)
	}
	base, found, err := r.checkout.Recall(origin(g.Claims))
	if err != nil {
		return result, err
	}
	if !found {
		return result, api.WithHint(fmt.Errorf("cannot pull run %s: its grant was not minted with --repo for %s", id, r.checkout.Root()),
			"pull in the checkout that the run began from; for another run, `grantfs runs diff "+id+" --raw` prints a patch")
	}
	req := pull.Request{Checkout: r.checkout, Base: base, Run: run, Claims: g.Claims, Branch: cmp.Or(branch, "grantfs/"+id)}
	result, err = r.pull(req)
	if err != nil {
		return result, fmt.Errorf("cannot pull run %s: %w", id, err)
	}
	return result, nil
}

func (r *Repo) pull(req pull.Request) (result pull.Result, err error) {
	// Seen from outside, a fork's changes include those of the forks that it was made from.
	var changed []api.Effect
	err = r.job(req.Run.Workspace).Do(withGit(app.ReadScope()), func(ctx context.Context, s *transfer.Session) (err error) {
		changed, err = transfer.Call(ctx, s, func(ctx context.Context, run *api.RunClient) ([]api.Effect, error) {
			return run.ForkChanges(ctx, api.ForkSelection{Fork: req.Claims.Fork})
		})
		return err
	})
	if err != nil {
		return result, err
	}
	holders, err := r.holders(req)
	if err != nil {
		return result, err
	}
	files := changedFiles{}
	err = r.gather(files, changed, holders, func(ctx context.Context) (err error) {
		req.Fork = files.fork()
		result, err = pull.Pull(ctx, req)
		return err
	})
	return result, err
}

// maxHolders bounds the runs of one grant in review mode that a pull takes together.
const maxHolders = 200

// holders returns, oldest first, the runs whose held changes belong to the work. In review mode a run builds on what the
// earlier ones under its grant hold.
func (r *Repo) holders(req pull.Request) ([]api.Run, error) {
	if req.Claims.Mode != grant.Review {
		return []api.Run{req.Run}, nil
	}
	runs, err := r.client.Runs(r.cmd.Context(), api.RunFilter{Grant: req.Run.Grant, Until: req.Run.Started, Limit: maxHolders})
	if len(runs) == maxHolders {
		return nil, fmt.Errorf("its grant is in review mode and has had over %d runs, which is more than a pull takes", maxHolders)
	}
	runs = slices.DeleteFunc(runs, func(run api.Run) bool { return run.Grant != req.Run.Grant || run.ID == req.Run.ID })
	slices.Reverse(runs)
	return append(runs, req.Run), err
}

// gather adds to files what each of holders has changed, as that run sees it, and what the first of them sees of changed.
// It calls then while all of that can still be read.
func (r *Repo) gather(files changedFiles, changed []api.Effect, holders []api.Run, then func(context.Context) error) error {
	job := r.job(holders[0].Workspace)
	job.View = holders[0].ID
	return job.Do(withGit(app.ReadScope()), func(ctx context.Context, s *transfer.Session) error {
		own, err := s.Differences(ctx, job.View, nil)
		if err != nil {
			return err
		}
		for _, d := range own {
			changed = append(changed, d.Effect)
		}
		if err := files.add(ctx, s, changed); err != nil {
			return err
		}
		if len(holders) == 1 {
			return then(ctx)
		}
		return r.gather(files, nil, holders[1:], then)
	})
}

// Describe returns the lines that tell a person what a pull made and what it left. They are safe for a terminal.
func Describe(result pull.Result) (lines []string) {
	for _, b := range result.Branches {
		lines = append(lines, report.Safe(b.Name)+", "+report.Count(b.Commits, "commit"))
	}
	if len(lines) == 0 {
		lines = []string{"none, as there is nothing to commit"}
	}
	if len(result.Autorun) > 0 {
		lines = append(lines, "read before you check it out, as hooks or tools run them: "+report.Sample(result.Autorun))
	}
	for _, left := range result.Left {
		lines = append(lines, fmt.Sprintf("only in the fork: %s (%s)", report.Sample(left.Names), left.Reason))
	}
	return lines
}
