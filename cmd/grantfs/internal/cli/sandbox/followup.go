package sandbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// followUp is a sandbox that replays or resumes an earlier one.
type followUp struct {
	*runFlags
	app    *app.App
	cmd    *cobra.Command
	client *api.Client
	// receipt is the earlier run's verified receipt, and claims are the last revision of its grant.
	receipt *receipt.Spooled
	claims  *grant.Claims
	starts  []start
}

// follow finds the run that ref names, and links box to it. With no --grant, the new grant is for that run's workspace
// and agent. The caller closes the result's receipt.
func (f *runFlags) follow(cmd *cobra.Command, a *app.App, ref string, as receipt.Relation, box *launch.Sandbox) (*followUp, error) {
	client, err := a.Client()
	if err != nil {
		return nil, err
	}
	run, err := client.FindRun(cmd.Context(), ref)
	if err != nil {
		return nil, err
	}
	if err := api.CanFollow(&run, as); err != nil {
		return nil, err
	}
	s := &followUp{runFlags: f, app: a, cmd: cmd, client: client}
	if err := s.loadReceipt(cmd.Context(), run.ID); err != nil {
		return nil, fmt.Errorf("cannot %s run %s: %w", as, report.ShortID(run.ID), err)
	}
	old := s.receipt.Run
	box.Follows = receipt.Link{Run: old.ID, As: as}
	if f.Check(cmd) != nil && !cmd.Flags().Changed("grant") && !cmd.Flags().Changed("workspace") {
		f.Workspace = old.Workspace.String()
	}
	f.NoteFit, f.ExistingFork = true, true
	if f.Workspace != "" && f.Agent == "" {
		f.Agent = old.Agent
	}
	return s, nil
}

func (s *followUp) loadReceipt(ctx context.Context, run string) (err error) {
	keys, err := s.client.Keys(ctx)
	if err != nil {
		return err
	}
	s.receipt, err = s.client.OpenReceipt(ctx, run)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			s.receipt.Close()
		}
	}()
	if _, err := s.receipt.Verify(keys); err != nil && !errors.Is(err, receipt.ErrWithheld) {
		return err
	}
	if s.receipt.Run.ID != run {
		return errors.New("the receipt in its place is another run's")
	}
	revisions := s.receipt.Grants[len(s.receipt.Grants)-1].Revisions
	s.claims = &revisions[len(revisions)-1].Claims
	s.starts, err = startsOf(s.receipt.Stream)
	return err
}

// status returns that of the earlier run's command.
func (s *followUp) status() int {
	if s.receipt.Run.Exit == nil {
		return 0
	}
	return s.receipt.Run.Exit.Workload
}

// readEarlier calls work in a session that views the earlier run and reads dir. A sandbox's grant seldom reads the output area,
// where captures and most outputs are, so unless it does, one is minted in the caller's name.
func (s *followUp) readEarlier(dir string, work func(context.Context, *transfer.Session) error) error {
	old := s.receipt.Run
	au := &app.GrantFlags{Workspace: old.Workspace.String(), Implied: true}
	if rules, err := s.used.Claims.Rules(); err == nil && s.Workspace == "" && rules.Check(grant.Read, dir, false).Allowed {
		au = &app.GrantFlags{Grant: s.used.Token, Agent: s.used.Agent, Implied: true}
	}
	job := &app.Job{App: s.app, Cmd: s.cmd, Flags: au, View: old.ID}
	return job.Do(app.ReadScope(dir), work)
}
