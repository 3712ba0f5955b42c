package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func grantVerifyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [TOKEN] --agent NAME",
		Short: "Check that a grant is genuine, live and enough for the job",
		Long: `Check a grant's signature, audience and expiry, and that it allows each path that you name.
The status is 0 only if all of that holds. grantd is asked whether the grant was revoked,
extended or widened; with --keys nothing is asked, so none of those can be seen.`,
		Example: `  grantfs grant verify "$TOKEN" --agent builder --read src --write build/app
  grantfs keys show --json > keys.json
  grantfs grant verify @grant.jwt --agent builder --keys keys.json`,
		Args: positional("[TOKEN]"),
	}
	asJSON, agent := jsonFlag(cmd), agentFlag(cmd, "the agent that the grant must be for")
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
		if err := errors.Join(needs(claims, rules, grant.Read, *reads), needs(claims, rules, grant.Write, *writes)); err != nil {
			return err
		}
		if offline {
			notef(cmd, "note: revocation was not checked, because --keys works offline")
		}
		if *asJSON {
			return printJSON(cmd, claims)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "grant %s is valid for %s in %s: %s\n",
			report.ShortID(claims.ID), report.Safe(claims.Agent), report.Safe(claims.Workspace.String()), timeLeft(claims))
		return err
	}
	return cmd
}

func readKeys(file string) (keys grant.KeySet, err error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return keys, fmt.Errorf("cannot read the keys: %w", err)
	}
	if err := json.Unmarshal(data, &keys); err != nil || len(keys.Keys) == 0 {
		return keys, api.WithHint(fmt.Errorf("%s is not a JWKS with a key in it", file), "`grantfs keys show --json` prints one")
	}
	return keys, nil
}

func verifyOffline(token, keysFile, agent string) (*grant.Claims, error) {
	keys, err := readKeys(keysFile)
	if err != nil {
		return nil, err
	}
	return grant.Verify(token, keys, agent, time.Now())
}

// verifyOnline returns the claims that are now in force, which may be later or wider than the token's.
func verifyOnline(a *app, cmd *cobra.Command, token, agent string) (*grant.Claims, error) {
	client, err := a.client()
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

// needs returns a refusal for each of the typed paths on which the grant does not allow an action.
func needs(claims *grant.Claims, rules *grant.Rules, action grant.Action, typed []string) error {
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
