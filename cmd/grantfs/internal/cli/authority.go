package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	grantVariable = "GRANTFS_GRANT"
	// maxTokenInput keeps a wrong file, or an endless pipe, from being read whole.
	maxTokenInput = 1 << 20
)

// readToken returns the token that arg gives: as text, as @FILE, as - for standard input, or, if arg is empty, in
// GRANTFS_GRANT.
func readToken(cmd *cobra.Command, arg string) (string, error) {
	arg = strings.TrimSpace(cmp.Or(arg, os.Getenv(grantVariable)))
	source, name := cmd.InOrStdin(), "standard input"
	switch {
	case arg == "":
		return "", misuse("no grant: give a token, @FILE or -, or set %s", grantVariable)
	case arg[0] == '@':
		f, err := os.Open(arg[1:])
		if err != nil {
			return "", fmt.Errorf("cannot read the grant: %w", err)
		}
		defer f.Close()
		source, name = f, arg[1:]
	case arg != "-":
		return arg, nil
	}
	text, err := io.ReadAll(io.LimitReader(source, maxTokenInput))
	if err != nil {
		return "", fmt.Errorf("cannot read the grant: %w", err)
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
	if token == "" {
		return "", api.WithHint(errors.New("no grant in "+name), "`grantfs grant mint` prints one")
	}
	return token, nil
}

// authority is the flags --grant TOKEN | --workspace URL, and --agent.
type authority struct {
	grant, workspace, agent string
	// noteFit is for a command whose result would mislead if the policy narrowed its grant in silence.
	noteFit bool
	// implied means that the command chose the fields itself, whatever its flags say.
	implied bool
}

// authorityFlags gives cmd the flags that say under which grant it works.
func authorityFlags(cmd *cobra.Command) *authority {
	au := new(authority)
	flags := cmd.Flags()
	flags.StringVar(&au.grant, "grant", "", "work under this `TOKEN`: the text, @FILE or - (default $"+grantVariable+")")
	flags.StringVar(&au.workspace, "workspace", "", "work in `URL`, s3://BUCKET[/PREFIX], under a grant minted in your name")
	flags.StringVar(&au.agent, "agent", "", "act as the agent `NAME` (default: the one that the grant is for)")
	return au
}

// presented is a grant that is ready to start a run with.
type presented struct {
	token string
	// agent is the audience to vouch for, as in api.StartRequest.
	agent string
	// claims are parsed, not verified.
	claims *grant.Claims
}

// check refuses flags that name no grant, or two.
func (au *authority) check(cmd *cobra.Command) error {
	switch given := cmd.Flags().Changed; {
	case au.implied:
	case given("grant") && given("workspace"):
		return misuse("give --grant or --workspace, not both: a grant names its own workspace")
	// An unset shell variable must not lead to some other grant in the environment.
	case given("grant") && au.grant == "":
		return misuse("--grant is empty")
	case given("workspace") && au.workspace == "":
		return misuse("--workspace is empty")
	case cmp.Or(au.grant, au.workspace, os.Getenv(grantVariable)) == "":
		return misuse("give --workspace s3://BUCKET[/PREFIX] or --grant TOKEN, or set %s", grantVariable)
	}
	return nil
}

// resolve returns the grant that --grant gives, or with --workspace mints one for scope. With fit, grantd narrows a
// scope that is more than the caller may mint; pass false for a scope that the user typed.
func (au *authority) resolve(ctx context.Context, cmd *cobra.Command, client *api.Client, scope grant.Scope, fit bool) (presented, error) {
	if err := au.check(cmd); err != nil {
		return presented{}, err
	}
	var token string
	var err error
	if au.workspace != "" {
		token, err = au.mint(ctx, cmd, client, scope, fit)
	} else {
		token, err = readToken(cmd, au.grant)
	}
	if err != nil {
		return presented{}, err
	}
	claims, err := grant.Parse(token)
	if err != nil {
		return presented{}, err
	}
	p := presented{token: token, agent: au.agent, claims: claims}
	if au.workspace == "" {
		p.agent = cmp.Or(au.agent, claims.Agent)
	}
	return p, nil
}

func (au *authority) mint(ctx context.Context, cmd *cobra.Command, client *api.Client, scope grant.Scope, fit bool) (string, error) {
	workspace, err := grant.ParseWorkspace(au.workspace)
	if err != nil {
		return "", err
	}
	// A sequel's patterns were not typed now.
	req := api.MintRequest{Workspace: workspace, Agent: au.agent, Scope: scope, Fit: fit, CheckDenies: !fit && !au.noteFit}
	minted, err := client.Mint(ctx, req)
	// What was fitted is not what anyone typed, so how it differs is no news.
	if !fit || au.noteFit {
		for _, note := range minted.Notes {
			notef(cmd, "note: %s", note)
		}
	}
	return minted.Token, err
}
