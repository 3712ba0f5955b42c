package grants

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

func grantVerifyCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [TOKEN] --agent NAME",
		Short: "Check that a grant is genuine, live and sufficient",
		Long: `Status 0 means that the signature, audience, expiry and named paths all pass. With
--keys, revocation, extension and widening cannot be seen.`,
		Example: `  grantfs grant verify "$TOKEN" --agent builder --read src --write build/app
  grantfs keys show --json > keys.json
  grantfs grant verify @grant.jwt --agent builder --keys keys.json`,
		Args: ui.Args("[TOKEN]"),
	}
	asJSON := ui.JSONFlag(cmd)
	agent := agentFlag(cmd, "the agent that the grant must be for")
	reads := cmd.Flags().StringArray("read", nil, "require that `PATH` is readable (repeatable)")
	writes := cmd.Flags().StringArray("write", nil, "require that `PATH` is writable (repeatable)")
	keysFile := cmd.Flags().String("keys", "", "verify offline, against the keys in the file `JWKS`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		token, err := tokenArg(cmd, args)
		if err != nil {
			return err
		}
		var claims *grant.Claims
		offline := cmd.Flags().Changed("keys")
		if offline {
			claims, err = verifyOffline(token, *keysFile, *agent)
		} else {
			claims, err = verifyOnline(a, cmd, token, *agent)
		}
		if err != nil {
			return err
		}
		rules, err := claims.Rules()
		if err != nil {
			return err
		}
		if err := errors.Join(requireAction(claims, rules, grant.Read, *reads), requireAction(claims, rules, grant.Write, *writes)); err != nil {
			return err
		}
		if offline {
			ui.Notef(cmd, "note: revocation was not checked, because --keys works offline")
		}
		if *asJSON {
			return ui.PrintJSON(cmd, claims)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "grant %s is valid for %s in %s: %s\n",
			report.ShortID(claims.ID), report.Safe(claims.Agent), report.Safe(claims.Workspace.String()), report.TimeLeft(claims.Expiry()))
		return err
	}
	return cmd
}

func verifyOffline(token, keysFile, agent string) (*grant.Claims, error) {
	keys, err := app.ReadKeys(keysFile)
	if err != nil {
		return nil, err
	}
	return grant.Verify(token, keys, agent, time.Now())
}

// verifyOnline returns the claims that are now in force, which may be later or wider than the token's.
func verifyOnline(a *app.App, cmd *cobra.Command, token, agent string) (*grant.Claims, error) {
	client, err := a.Client()
	if err != nil {
		return nil, err
	}
	g, err := client.GrantStatus(cmd.Context(), token)
	if err != nil {
		return nil, err
	}
	if err := g.Claims.CheckAgent(agent); err != nil {
		return nil, err
	}
	if g.State == api.GrantRevoked {
		return nil, fmt.Errorf("grant %s was %s", g.Claims.ShortID(), grantState(g))
	}
	return g.Claims, g.Claims.ValidAt(time.Now())
}

// requireAction returns a refusal for each of the typed paths on which the grant does not allow an action.
func requireAction(claims *grant.Claims, rules *grant.Rules, action grant.Action, typed []string) error {
	var refusals []error
	for _, text := range typed {
		path, err := grant.CleanPath(text)
		if err != nil {
			return fmt.Errorf("--%s: %w", action, err)
		}
		if d := rules.Check(action, path, false); !d.Allowed {
			refusals = append(refusals, api.Denied(claims, action, path, d))
		}
	}
	return errors.Join(refusals...)
}
