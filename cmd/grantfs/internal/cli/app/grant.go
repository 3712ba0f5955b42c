package app

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// GrantVariable holds the token to use when no flag gives one.
	GrantVariable = "GRANTFS_GRANT"
	// maxTokenInput keeps a wrong file, or an endless pipe, from being read whole.
	maxTokenInput = 1 << 20
)

// ReadToken returns the token that arg gives: as text, as @FILE, as - for standard input, or, if arg is empty, in
// GRANTFS_GRANT.
func ReadToken(cmd *cobra.Command, arg string) (string, error) {
	arg = strings.TrimSpace(cmp.Or(arg, os.Getenv(GrantVariable)))
	source, name := cmd.InOrStdin(), "standard input"
	switch {
	case arg == "":
		return "", ui.Misuse("no grant: give a token, @FILE or -, or set %s", GrantVariable)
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

// GrantFlags are the flags that say under which grant a command works.
type GrantFlags struct {
	Grant, Workspace, Agent string
	// Fork names the fork for a grant that is minted.
	Fork string
	// ExistingFork means that minting must not make the fork.
	ExistingFork bool
	// NoteFit prints how the policy narrowed a minted grant, for a command whose result would otherwise mislead.
	NoteFit bool
	// Implied means that the command filled in the fields itself, so its flags are not checked.
	Implied bool
}

// AddGrantFlags gives cmd the flags that say under which grant it works.
func AddGrantFlags(cmd *cobra.Command) *GrantFlags {
	f := new(GrantFlags)
	flags := pflag.NewFlagSet("GRANT", pflag.ContinueOnError)
	flags.StringVar(&f.Grant, "grant", "", "work under this `TOKEN`: the text, @FILE or - (default $"+GrantVariable+")")
	flags.StringVar(&f.Workspace, "workspace", "", "work in `URL`, s3://BUCKET[/PREFIX], under a grant minted in your name")
	flags.StringVar(&f.Agent, "agent", "", "act as the agent `NAME` (default: the one that the grant is for)")
	ui.AddShared(cmd, flags)
	return f
}

// ForkFlag adds --fork, for a command that has no flags for a scope.
func (f *GrantFlags) ForkFlag(cmd *cobra.Command) *GrantFlags {
	flags := pflag.NewFlagSet("--fork", pflag.ContinueOnError)
	flags.Func("fork", "work in the workspace's fork `NAME`, which a command that writes makes if it is new", forkFlag(&f.Fork))
	ui.AddShared(cmd, flags)
	return f
}

// Grant is a grant that is ready to start a run with.
type Grant struct {
	Token string
	// Agent is the audience to vouch for, as in api.StartRequest.
	Agent string
	// Claims are parsed, not verified.
	Claims *grant.Claims
}

// Check refuses flags that name no grant, or two.
func (f *GrantFlags) Check(cmd *cobra.Command) error {
	switch given := cmd.Flags().Changed; {
	case f.Implied:
	case given("grant") && given("workspace"):
		return ui.Misuse("give --grant or --workspace, not both: a grant names its own workspace")
	// An unset shell variable must not lead to some other grant in the environment.
	case given("grant") && f.Grant == "":
		return ui.Misuse("--grant is empty")
	case given("workspace") && f.Workspace == "":
		return ui.Misuse("--workspace is empty")
	case cmp.Or(f.Grant, f.Workspace, os.Getenv(GrantVariable)) == "":
		return ui.Misuse("give --workspace s3://BUCKET[/PREFIX] or --grant TOKEN, or set %s", GrantVariable)
	}
	return nil
}

// Resolve returns the grant that --grant gives, or with --workspace mints one for scope. With fit, grantd narrows a
// Scope that is more than the caller may mint; pass false for a scope that the user typed.
func (f *GrantFlags) Resolve(ctx context.Context, cmd *cobra.Command, client *api.Client, scope grant.Scope, fit bool) (Grant, error) {
	if err := f.Check(cmd); err != nil {
		return Grant{}, err
	}
	var token string
	var err error
	switch {
	case f.Workspace != "":
		scope.Fork = cmp.Or(f.Fork, scope.Fork)
		token, err = f.mint(ctx, cmd, client, scope, fit)
	case f.Fork != "":
		err = ui.Misuse("--fork needs --workspace: a grant names its own fork")
	default:
		token, err = ReadToken(cmd, f.Grant)
	}
	if err != nil {
		return Grant{}, err
	}
	claims, err := grant.Parse(token)
	if err != nil {
		return Grant{}, err
	}
	p := Grant{Token: token, Agent: f.Agent, Claims: claims}
	if f.Workspace == "" {
		p.Agent = cmp.Or(f.Agent, claims.Agent)
	}
	return p, nil
}

func (f *GrantFlags) mint(ctx context.Context, cmd *cobra.Command, client *api.Client, scope grant.Scope, fit bool) (string, error) {
	workspace, err := grant.ParseWorkspace(f.Workspace)
	if err != nil {
		return "", err
	}
	// Deny patterns that match nothing are reported only if the user has just typed them.
	req := api.MintRequest{Workspace: workspace, Agent: f.Agent, Scope: scope, Fit: fit, CheckDenies: !fit && !f.NoteFit}
	// A command that only looks would otherwise make a fork of each misspelt name.
	req.ExistingFork = f.ExistingFork || fit && scope.Mode == grant.ReadOnly
	minted, err := client.Mint(ctx, req)
	// The user did not type a scope that grantd may narrow, so notes on how it was narrowed would only confuse.
	if !fit || f.NoteFit {
		for _, note := range minted.Notes {
			ui.Notef(cmd, "note: %s", note)
		}
	}
	return minted.Token, err
}

// ReadKeys reads grantd's public keys from a JWKS file.
func ReadKeys(file string) (keys grant.KeySet, err error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return keys, fmt.Errorf("cannot read the keys: %w", err)
	}
	if err := json.Unmarshal(data, &keys); err != nil || len(keys.Keys) == 0 {
		return keys, api.WithHint(fmt.Errorf("%s is not a JWKS with a key in it", file), "`grantfs keys show --json` prints one")
	}
	return keys, nil
}
