package grants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

// AskCommand returns `grantfs ask`.
func AskCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ask",
		Short: "Ask for the scope that the flags name, and wait for the answer",
		Long: `The grant needs --may-ask. A person answers with "grantfs requests", or the policy does.
Status 0 means that the wider grant is in force, with no restart. No answer is a
refusal.`,
		Example: `  grantfs ask --read docs --reason "to follow the style guide"
  grantfs ask --ttl 2h --reason "the tests are still running"`,
		Args: ui.Args(),
	}
	asJSON := ui.JSONFlag(cmd)
	req := api.AskRequest{ID: api.NewID()}
	cmd.Flags().StringArrayVar(&req.Scope.Read, "read", nil, "read what matches `GLOB` (repeatable)")
	cmd.Flags().StringArrayVar(&req.Scope.Write, "write", nil, "read and write under `PREFIX` (repeatable)")
	cmd.Flags().StringArrayVar(&req.Scope.Egress, "egress", nil, "connect to `HOST[:PORT]`, or send 'METHODS URL' (repeatable)")
	cmd.Flags().Func("ttl", "last for this `TIME` from the approval", ui.TextFlag(&req.Scope.TTL))
	cmd.Flags().StringVar(&req.Reason, "reason", "", "tell whoever decides why, in `TEXT`")
	cmd.Flags().Func("wait", "give up after this `TIME` (default 5m)", ui.TextFlag(&req.Wait))
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if req.Scope.IsZero() {
			return ui.Misuse("say what to ask for, such as --read docs or --ttl 1h")
		}
		var decided api.ScopeRequest
		err = a.CallSelf(nil, func(self *api.RunClient, _ string) error {
			ui.Notef(cmd, "request %s: asking for %s", report.ShortID(req.ID), report.Scope(req.Scope))
			decided, err = askWithRetries(cmd.Context(), self, req)
			return err
		})
		if err == nil && *asJSON {
			err = ui.PrintJSON(cmd, decided)
		}
		if err != nil {
			return err
		}
		answer := strings.TrimSuffix(fmt.Sprintf("%s by %s: %s", decided.State, decided.DecidedBy, decided.Answer), ": ")
		switch decided.State {
		case api.RequestApproved:
			ui.Notef(cmd, "%s", answer)
			return nil
		case api.RequestDenied:
			return errors.New("the request was " + answer)
		default:
			return api.WithHint(errors.New("nobody answered the request in time"), "ask again with a longer --wait")
		}
	}
	return cmd
}

// askWithRetries goes on waiting for the same request while grantd restarts.
func askWithRetries(ctx context.Context, self *api.RunClient, req api.AskRequest) (decided api.ScopeRequest, err error) {
	// The grace lets grantd's own answer at the deadline arrive first.
	const grace = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(time.Duration(req.Wait), api.DefaultWait)+grace)
	defer cancel()
	err = api.Retry(ctx, func() (err error) {
		decided, err = self.Ask(ctx, req)
		return err
	})
	return decided, err
}
