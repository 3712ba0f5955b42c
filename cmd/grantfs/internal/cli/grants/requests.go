package grants

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

// RequestsCommand returns `grantfs requests`.
func RequestsCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "requests",
		Short: "Answer agents that ask for more scope",
		Long: `A request that nobody answers in time is refused. REQUEST is its id or the start of it.
Of several, each is decided by itself, and the status is 1 if any fails.`,
	}
	approve := &cobra.Command{
		Use:     "approve REQUEST...",
		Short:   "Give an agent what it asks for",
		Long:    `You can approve only what you could mint yourself, and never your own request.`,
		Example: `  grantfs requests approve 9c41 07be`,
	}
	deny := &cobra.Command{
		Use:     "deny REQUEST...",
		Short:   "Refuse what an agent asks for",
		Example: `  grantfs requests deny 9c41 --answer 'use the fixtures in testdata/'`,
	}
	cmd.AddCommand(requestsLsCommand(a), requestsWatchCommand(a),
		completeDecision(a, approve, (*api.Client).Approve), completeDecision(a, deny, (*api.Client).Deny))
	return cmd
}

func requestsLsCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the requests that wait for an answer",
		Long:  `The reason is the agent's own text: judge by what it asks for.`,
		Args:  ui.Args(),
	}
	asJSON := ui.JSONFlag(cmd)
	all := cmd.Flags().BoolP("all", "a", false, "also list those that were answered or ran out")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		requests, err := client.Requests(cmd.Context(), *all)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return ui.PrintJSONList(cmd, requests)
		case len(requests) == 0:
			ui.Notef(cmd, "no requests")
			return nil
		}
		rows := ui.NewTable(cmd, "REQUEST", "STATE", "AGENT", "RUN", "WORKSPACE", "ASKS FOR", "REASON")
		for _, r := range requests {
			rows.Row(report.ShortID(r.ID), requestState(r), r.Agent, report.ShortID(r.Run), r.Workspace.String(),
				report.Scope(r.Scope), r.Reason)
		}
		return rows.Flush()
	}
	return cmd
}

func requestState(r api.ScopeRequest) string {
	switch {
	case r.State == api.RequestPending:
		return fmt.Sprintf("%s, %v left", r.State, max(time.Until(r.Deadline), 0).Round(time.Second))
	case r.DecidedBy != "":
		return fmt.Sprintf("%s by %s", r.State, r.DecidedBy)
	}
	return string(r.State)
}

// completeDecision completes the command approve or deny.
func completeDecision(a *app.App, cmd *cobra.Command,
	decide func(c *api.Client, ctx context.Context, ref, answer string) (api.ScopeRequest, error),
) *cobra.Command {
	asJSON := ui.JSONFlag(cmd)
	answer := cmd.Flags().String("answer", "", "`TEXT` to show the agent")
	cmd.Args = ui.Args("REQUEST...")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if slices.Contains(args, "") {
			return ui.Misuse("REQUEST is empty")
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		var failures error
		for _, ref := range args {
			r, err := decide(client, cmd.Context(), ref, *answer)
			switch {
			case err != nil && len(args) > 1:
				err = fmt.Errorf("%s: %w", ref, err)
			case err != nil:
			case *asJSON:
				err = ui.PrintJSON(cmd, r)
			default:
				ui.Notef(cmd, "%s request %s of %s for %s", r.State, report.ShortID(r.ID), r.Agent, report.Scope(r.Scope))
			}
			failures = errors.Join(failures, err)
		}
		return failures
	}
	return cmd
}
