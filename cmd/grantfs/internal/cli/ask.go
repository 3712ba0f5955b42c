package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/grantd/api"
)

func askCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ask [--read GLOB] [--write PREFIX] [--egress HOST] [--ttl TIME] [--reason TEXT]",
		GroupID: groupSandbox,
		Short:   "Ask for more scope, and wait for the answer",
		Long: `Ask for --read, --write, a host (--egress) or more time (--ttl). The grant must have been
minted with --may-ask. A person answers with "grantfs requests", or the policy does.

Status 0 means that the wider grant is in force, with no restart. No answer is a refusal.`,
		Example: `  grantfs ask --read docs --reason "to follow the style guide"
  grantfs ask --ttl 2h --reason "the tests are still running"`,
		Args: positional(),
	}
	asJSON := jsonFlag(cmd)
	req := api.AskRequest{ID: api.NewID()}
	cmd.Flags().StringArrayVar(&req.Scope.Read, "read", nil, "ask to read what matches `GLOB` (repeatable)")
	cmd.Flags().StringArrayVar(&req.Scope.Write, "write", nil, "ask to read and write under `PREFIX` (repeatable)")
	cmd.Flags().StringArrayVar(&req.Scope.Egress, "egress", nil, "ask to connect to `HOST[:PORT]`, or to send 'METHODS URL' (repeatable)")
	cmd.Flags().Func("ttl", "ask to last for this `TIME` from the approval", textFlag(&req.Scope.TTL))
	cmd.Flags().StringVar(&req.Reason, "reason", "", "tell whoever decides why, in `TEXT`")
	cmd.Flags().Func("wait", "give up after this `TIME` (default 5m)", textFlag(&req.Wait))
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if req.Scope.IsZero() {
			return misuse("say what to ask for, such as --read docs or --ttl 1h")
		}
		var decided api.ScopeRequest
		err = a.callSelf(nil, func(self *api.RunClient, _ string) error {
			notef(cmd, "request %s: asking for %s", report.ShortID(req.ID), report.Scope(req.Scope))
			decided, err = askThroughOutages(cmd.Context(), self, req)
			return err
		})
		if err == nil && *asJSON {
			err = printJSON(cmd, decided)
		}
		if err != nil {
			return err
		}
		answer := strings.TrimSuffix(fmt.Sprintf("%s by %s: %s", decided.State, decided.DecidedBy, decided.Answer), ": ")
		switch decided.State {
		case api.RequestApproved:
			notef(cmd, "%s", answer)
			return nil
		case api.RequestDenied:
			return errors.New("the request was " + answer)
		default:
			return api.WithHint(errors.New("nobody answered the request in time"), "ask again with a longer --wait")
		}
	}
	return cmd
}

// askThroughOutages goes on waiting for the same request while grantd restarts.
func askThroughOutages(ctx context.Context, self *api.RunClient, req api.AskRequest) (decided api.ScopeRequest, err error) {
	const grace = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(time.Duration(req.Wait), api.DefaultWait)+grace)
	defer cancel()
	err = api.Retry(ctx, func() (err error) {
		decided, err = self.Ask(ctx, req)
		return err
	})
	return decided, err
}
