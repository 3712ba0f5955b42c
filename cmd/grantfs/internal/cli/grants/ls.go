package grants

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

func grantLsCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List live grants as a tree, oldest first",
		Args:  ui.Args(),
	}
	asJSON := ui.JSONFlag(cmd)
	var filter api.GrantFilter
	cmd.Flags().BoolVarP(&filter.All, "all", "a", false, "also list expired and revoked grants")
	cmd.Flags().IntVar(&filter.Limit, "limit", 1000, "list only the newest `N`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		grants, err := client.Grants(cmd.Context(), filter)
		if err != nil {
			return err
		}
		if len(grants) > 0 && len(grants) == filter.Limit {
			ui.Notef(cmd, "note: these are the newest %d; raise --limit for more", filter.Limit)
		}
		switch {
		case *asJSON:
			return ui.PrintJSONList(cmd, grants)
		case len(grants) == 0:
			ui.Notef(cmd, "no grants")
			return nil
		}
		return printTree(cmd, grants)
	}
	return cmd
}

// printTree puts each grant below its nearest ancestor in the list, which is newest first.
func printTree(cmd *cobra.Command, grants []api.Grant) error {
	listed := map[string]bool{}
	for _, g := range grants {
		listed[g.Claims.ID] = true
	}
	children := map[string][]api.Grant{}
	for _, g := range slices.Backward(grants) {
		parent := ""
		for _, id := range g.Claims.Chain {
			if listed[id] {
				parent = id
			}
		}
		children[parent] = append(children[parent], g)
	}
	rows := ui.NewTable(cmd, "GRANT", "AGENT", "USER", "WORKSPACE", "MODE", "RUNNING", "STATE")
	var draw func(parent, indent string)
	draw = func(parent, indent string) {
		for i, g := range children[parent] {
			var branch, trunk string
			if last := i == len(children[parent])-1; parent != "" {
				branch, trunk = ui.Either(last, "└─ ", "├─ "), ui.Either(last, "   ", "│  ")
			}
			c := g.Claims
			rows.Row(indent+branch+c.ShortID(), c.Agent, c.User, c.Workspace.String(), string(c.Mode), strconv.Itoa(g.Running), grantState(g))
			draw(c.ID, indent+trunk)
		}
	}
	draw("", "")
	return rows.Flush()
}

func grantState(g api.Grant) string {
	switch {
	case g.Revoked == nil:
		return report.TimeLeft(g.Claims.Expiry())
	case g.Revoked.Grant != g.Claims.ID:
		return fmt.Sprintf("revoked by %s, with its ancestor %s", g.Revoked.By, report.ShortID(g.Revoked.Grant))
	}
	return "revoked by " + g.Revoked.By
}
