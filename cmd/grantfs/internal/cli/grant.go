package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func grantCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "grant",
		GroupID: groupAuthority,
		Short:   "Mint, delegate, check and revoke grants",
		Long: `A grant is a signed token that says what one agent may do in one workspace, and until
when. A TOKEN is its text, @FILE or - for standard input; where it is optional, the
default is $GRANTFS_GRANT. An ID is a grant's id or the start of it.`,
	}
	cmd.AddCommand(grantMintCommand(a), grantDelegateCommand(a), grantVerifyCommand(a), grantShowCommand(a),
		grantExplainCommand(a), grantExtendCommand(a), grantRevokeCommand(a), grantLsCommand(a))
	return cmd
}

func grantMintCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mint --workspace URL --agent NAME [SCOPE]",
		Short: "Make a grant and print its token",
		Long: `Make a grant in your name, within what the policy lets you mint, and print its token.
Nothing is readable unless --read or --write names it. Quote globs, so that the shell
leaves them alone.`,
		Example: `  grantfs grant mint --workspace s3://demo --agent builder --read 'src/**' --deny '*.pem' --write build/
  grantfs grant mint --workspace s3://demo --agent reviewer --file grant.yaml`,
		Args: positional(),
	}
	asJSON, agent, options := jsonFlag(cmd), agentFlag(cmd, "the agent that may use the grant"), scopeFlags(cmd)
	url := cmd.Flags().String("workspace", "", "the workspace's `URL`, s3://BUCKET[/PREFIX]")
	_ = cmd.MarkFlagRequired("workspace") // fails only for an unknown flag
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		workspace, err := grant.ParseWorkspace(*url)
		if err != nil {
			return err
		}
		scope, err := options.scope()
		if err != nil {
			return err
		}
		client, err := a.client()
		if err != nil {
			return err
		}
		minted, err := client.Mint(cmd.Context(), api.MintRequest{Workspace: workspace, Agent: *agent, Scope: scope})
		if err != nil {
			return err
		}
		return printMinted(cmd, minted, *asJSON)
	}
	return cmd
}

func grantDelegateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delegate [PARENT] --agent NAME [SCOPE]",
		Short: "Make a narrower grant for another agent",
		Long: `Make a child of the grant whose token is PARENT, and print its token. The child has only
the paths, hosts, secrets, models and sources that you name, and keeps its parent's deny,
protect and scratch patterns. Its mode, output area, limits, budget and expiry default to
the parent's, not to the values below. Anything that the parent lacks is refused, with
a path or a name that proves it.`,
		Example: `  grantfs grant delegate "$TOKEN" --agent reviewer --read src --mode read-only --ttl 10m`,
		Args:    positional("[PARENT]"),
	}
	asJSON, agent, options := jsonFlag(cmd), agentFlag(cmd, "the agent that may use the child"), scopeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		parent, err := tokenArg(cmd, args)
		if err != nil {
			return err
		}
		scope, err := options.scope()
		if err != nil {
			return err
		}
		client, err := a.client()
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

func grantExtendCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "extend TOKEN_OR_ID",
		Short: "Make a live grant last longer",
		Long: `Make a grant last for --ttl from now, within the policy and its parent's expiry, and print
its new token. Running sandboxes carry on, and grantd takes the earlier token for the new.`,
		Example: `  grantfs grant extend 7f3a --ttl 8h`,
		Args:    positional("TOKEN_OR_ID"),
	}
	asJSON, ttl := jsonFlag(cmd), grant.DefaultTTL
	cmd.Flags().Func("ttl", "last for this `TIME` from now (default 1h)", textFlag(&ttl))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := grantID(cmd, args)
		if err != nil {
			return err
		}
		client, err := a.client()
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

func grantRevokeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke TOKEN_OR_ID",
		Short: "End a grant and all that were delegated from it",
		Long: `End a grant and its descendants for good. Their sandboxes are killed, their mounts refuse
new requests, and changes that they had staged are held.`,
		Example: `  grantfs grant revoke 7f3a`,
		Args:    positional("TOKEN_OR_ID"),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := grantID(cmd, args)
		if err != nil {
			return err
		}
		client, err := a.client()
		if err != nil {
			return err
		}
		g, err := client.Revoke(cmd.Context(), id)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, g)
		}
		notef(cmd, "revoked grant %s of %s, and any delegated from it", g.Claims.ShortID(), g.Claims.Agent)
		return nil
	}
	return cmd
}

// agentFlag gives cmd the required flag --agent.
func agentFlag(cmd *cobra.Command, who string) *string {
	agent := new(string)
	cmd.Flags().Func("agent", "the `NAME` of "+who, func(name string) error {
		if *agent = name; name == "" {
			return errEmptyFlag
		}
		return nil
	})
	_ = cmd.MarkFlagRequired("agent") // fails only for an unknown flag
	return agent
}

// printMinted writes a new token to standard output, and its notes to standard error.
func printMinted(cmd *cobra.Command, minted api.Minted, asJSON bool) error {
	if asJSON {
		return printJSON(cmd, minted)
	}
	for _, note := range minted.Notes {
		notef(cmd, "note: %s", note)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), minted.Token)
	return err
}

// tokenArg reads the token that the first argument gives or, if there is none, the environment.
func tokenArg(cmd *cobra.Command, args []string) (string, error) {
	if len(args) == 0 {
		return readToken(cmd, "")
	}
	return readToken(cmd, args[0])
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
