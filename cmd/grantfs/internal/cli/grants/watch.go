package grants

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

func requestsWatchCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Print each request as it is made and decided",
		Long: `It begins with the requests that wait, and goes on until it is interrupted. With --json it
prints one request a line.`,
		Args: ui.Args(),
	}
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		ctx, stop := ui.Interruptible(cmd)
		defer stop()
		w := requestWatch{client: client, out: cmd.OutOrStdout(), asJSON: *asJSON, waiting: map[string]bool{}}
		err = client.FollowUpdates(ctx, func(u api.Update) error { return w.take(ctx, u) })
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	return cmd
}

// requestWatch prints a request once while it waits, and once when it is decided.
type requestWatch struct {
	client *api.Client
	out    io.Writer
	asJSON bool
	// waiting has the ids of the requests that were last printed as pending.
	waiting map[string]bool
}

func (w requestWatch) take(ctx context.Context, u api.Update) error {
	switch u.Kind {
	case api.UpdateReady:
		pending, err := w.client.Requests(ctx, false)
		for _, r := range slices.Backward(pending) {
			if err := w.printPending(r); err != nil {
				return err
			}
		}
		return err
	case api.UpdateAsked:
		return w.printPending(*u.Request)
	case api.UpdateDecided:
		delete(w.waiting, u.Request.ID)
		return w.print(*u.Request)
	}
	return nil
}

func (w requestWatch) printPending(r api.ScopeRequest) error {
	if r.State != api.RequestPending || w.waiting[r.ID] {
		return nil
	}
	w.waiting[r.ID] = true
	return w.print(r)
}

func (w requestWatch) print(r api.ScopeRequest) error {
	if w.asJSON {
		return ui.WriteJSON(w.out, r, "")
	}
	line := fmt.Sprintf("%s  %s: %s in %s asks for %s, saying %q",
		report.ShortID(r.ID), requestState(r), r.Agent, r.Workspace, report.Scope(r.Scope), r.Reason)
	_, err := fmt.Fprintln(w.out, report.Safe(line))
	return err
}
