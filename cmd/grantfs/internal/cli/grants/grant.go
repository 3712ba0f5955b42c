// Package grants has the commands that mint, inspect, widen and revoke grants, and those for the keys that sign them.
package grants

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/repo"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Command returns `grantfs grant`.
func Command(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "grant",
		Short: "Mint, delegate, check and revoke grants",
		Long: `A grant is a signed token that says what one agent may do in one workspace, and until
when. A TOKEN is its text, @FILE or -, and defaults to $GRANTFS_GRANT. An ID may be just
the start of one.`,
	}
	cmd.AddCommand(grantMintCommand(a), grantDelegateCommand(a), grantVerifyCommand(a), grantShowCommand(a),
		grantExplainCommand(a), grantExtendCommand(a), grantRevokeCommand(a), grantLsCommand(a))
	return cmd
}

func grantMintCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mint (--workspace URL | --repo DIR) --agent NAME [SCOPE]",
		Short: "Make a grant and print its token",
		Long: `The policy bounds what you can mint. Nothing is readable unless --read or --write names
it. After a run under a grant for --repo, "grantfs runs pull" makes a branch of its work.`,
		Example: `  grantfs grant mint --workspace s3://demo --agent builder --read 'src/**' --deny '*.pem' --write build/
  grantfs grant mint --workspace s3://demo --agent reviewer --file grant.yaml`,
		Args: ui.Args(),
	}
	asJSON := ui.JSONFlag(cmd)
	agent := agentFlag(cmd, "the agent that may use the grant")
	options := app.AddScopeFlags(cmd)
	url := cmd.Flags().String("workspace", "", "the workspace's `URL`, s3://BUCKET[/PREFIX]")
	dir := repo.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *url == "" && (*dir == "" || cmd.Flags().Changed("workspace")) {
			return ui.Misuse("give --workspace s3://BUCKET[/PREFIX] or --repo DIR")
		}
		scope, err := options.Scope()
		if err != nil {
			return err
		}
		minted, err := mint(a, cmd, *url, *dir, api.MintRequest{Agent: *agent, Scope: scope})
		if err != nil {
			return err
		}
		return printMinted(cmd, minted, *asJSON)
	}
	return cmd
}

// mint makes a grant for the checkout in dir or, if that is empty, for the workspace at url.
func mint(a *app.App, cmd *cobra.Command, url, dir string, req api.MintRequest) (api.Minted, error) {
	if dir != "" {
		checkout, err := repo.OpenTop(a, cmd, dir)
		if err != nil {
			return api.Minted{}, err
		}
		return checkout.Mint(url, req)
	}
	var err error
	req.Workspace, err = grant.ParseWorkspace(url)
	if err != nil {
		return api.Minted{}, err
	}
	client, err := a.Client()
	if err != nil {
		return api.Minted{}, err
	}
	return client.Mint(cmd.Context(), req)
}

func grantDelegateCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delegate [PARENT] --agent NAME [SCOPE]",
		Short: "Make a narrower grant for another agent",
		Long: `PARENT is a token. The child has only the paths, hosts, secrets, models and sources that
you name, and keeps its parent's deny, protect and scratch patterns. Its mode, output area,
limits, budget and expiry default to the parent's. It can do no more than its parent, and
ends with it.`,
		Example: `  grantfs grant delegate "$TOKEN" --agent reviewer --read src --mode read-only --ttl 10m`,
		Args:    ui.Args("[PARENT]"),
	}
	asJSON := ui.JSONFlag(cmd)
	agent := agentFlag(cmd, "the agent that may use the child")
	options := app.AddScopeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		parent, err := tokenArg(cmd, args)
		if err != nil {
			return err
		}
		scope, err := options.Scope()
		if err != nil {
			return err
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		minted, err := client.Delegate(cmd.Context(), api.DelegateRequest{Parent: parent, Delegation: api.Delegation{Agent: *agent, Scope: scope}})
		if err != nil {
			return err
		}
		return printMinted(cmd, minted, *asJSON)
	}
	return cmd
}

func grantExtendCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "extend TOKEN_OR_ID",
		Short: "Make a live grant last longer",
		Long: `Prints the new token. The policy and the parent's expiry still apply. Running sandboxes
carry on, and the earlier token stays valid.`,
		Example: `  grantfs grant extend 7f3a --ttl 8h`,
		Args:    ui.Args("TOKEN_OR_ID"),
	}
	asJSON := ui.JSONFlag(cmd)
	ttl := grant.DefaultTTL
	cmd.Flags().Func("ttl", "last for this `TIME` from now (default 1h)", ui.TextFlag(&ttl))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := grantID(cmd, args)
		if err != nil {
			return err
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		minted, err := client.Extend(cmd.Context(), id, ttl)
		if err != nil {
			return err
		}
		return printMinted(cmd, minted, *asJSON)
	}
	return cmd
}

func grantRevokeCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke TOKEN_OR_ID",
		Short: "End a grant and all that were delegated from it",
		Long: `Their sandboxes are killed, their mounts refuse requests, and their staged changes are
held.`,
		Example: `  grantfs grant revoke 7f3a`,
		Args:    ui.Args("TOKEN_OR_ID"),
	}
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := grantID(cmd, args)
		if err != nil {
			return err
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		g, err := client.Revoke(cmd.Context(), id)
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSON(cmd, g)
		}
		ui.Notef(cmd, "revoked grant %s of %s, and any delegated from it", g.Claims.ShortID(), g.Claims.Agent)
		return nil
	}
	return cmd
}

// agentFlag gives cmd the required flag --agent.
func agentFlag(cmd *cobra.Command, who string) *string {
	agent := new(string)
	cmd.Flags().Func("agent", "the `NAME` of "+who, func(name string) error {
		*agent = name
		if name == "" {
			return ui.ErrEmptyFlag
		}
		return nil
	})
	_ = cmd.MarkFlagRequired("agent") // fails only for an unknown flag
	return agent
}

// printMinted writes a new token to standard output, and its notes to standard error.
func printMinted(cmd *cobra.Command, minted api.Minted, asJSON bool) error {
	if asJSON {
		return ui.PrintJSON(cmd, minted)
	}
	for _, note := range minted.Notes {
		ui.Notef(cmd, "note: %s", note)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), minted.Token)
	return err
}

// tokenArg reads the token that the first argument gives or, if there is none, the environment.
func tokenArg(cmd *cobra.Command, args []string) (string, error) {
	if len(args) == 0 {
		return app.ReadToken(cmd, "")
	}
	return app.ReadToken(cmd, args[0])
}

func isToken(text string) bool { return strings.Contains(text, ".") }

// grantID returns the id, or the start of the id, of the grant that a TOKEN_OR_ID argument names.
func grantID(cmd *cobra.Command, args []string) (string, error) {
	text, err := tokenArg(cmd, args)
	if err != nil || !isToken(text) {
		return text, err
	}
	claims, err := grant.Parse(text)
	if err != nil {
		return "", err
	}
	return claims.ID, nil
}
