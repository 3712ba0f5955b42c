// Package secrets has the `grantfs secret` commands.
package secrets

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Command returns `grantfs secret`.
func Command(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret",
		Short: "Keep secrets for runs, and read one from inside a sandbox",
		Long: `A run gets a secret only if its grant names it. Of several with one name, it gets that
of the root grant's user, else that of its agent, else the platform's.`,
	}
	cmd.AddCommand(setCommand(a), lsCommand(a), rmCommand(a), getCommand(a))
	return cmd
}

// secretName accepts one argument. Its errors repeat none, since the likely mistake is to give the value.
func secretName(cmd *cobra.Command, args []string) error {
	if len(args) > 1 {
		return ui.Misuse("give only NAME: a value goes on standard input, because other users can read a command line")
	}
	if err := ui.Args("NAME")(cmd, args); err != nil {
		return err
	}
	return grant.CheckSecretName(args[0])
}

// ownerFlags gives cmd the flags that name a secret's owner, and returns a function that reads them.
func ownerFlags(cmd *cobra.Command) func() (api.Owner, error) {
	flags := pflag.NewFlagSet("OWNER", pflag.ContinueOnError)
	user := flags.String("user", "", "the secret of the user `NAME` (default: yours)")
	agent := flags.String("agent", "", "the secret of the agent `NAME`")
	platform := flags.Bool("platform", false, "the platform's secret")
	ui.AddShared(cmd, flags)
	cmd.MarkFlagsMutuallyExclusive("user", "agent", "platform")
	return func() (api.Owner, error) {
		switch {
		// An unset shell variable must not come to mean the caller.
		case (flags.Changed("user") || flags.Changed("agent")) && *user+*agent == "":
			return api.Owner{}, ui.Misuse("the owner's NAME is empty")
		case *platform:
			return api.Owner{Kind: api.OwnerPlatform}, nil
		case *agent != "":
			return api.Owner{Kind: api.OwnerAgent, Name: *agent}, nil
		}
		return api.Owner{Kind: api.OwnerUser, Name: *user}, nil
	}
}

func setCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Create or replace a secret",
		Long: `The value comes from standard input or a prompt. A single line loses its line ending. A
sandbox reads it with "secret get" or from --env. With --upstream it never sees the
value: it calls $NAME_URL, and grantd adds the secret.`,
		Example: `  grantfs secret set db-password --env PGPASSWORD < password.txt
  grantfs secret set tracker --platform --upstream https://tracker.example.com/api < token.txt`,
		Args: secretName,
	}
	owner := ownerFlags(cmd)
	flags := cmd.Flags()
	var use api.SecretUse
	flags.StringVar(&use.Variable, "env", "", "put the value in `VARIABLE`; with --upstream, put the URL to call there")
	flags.StringVar(&use.Upstream, "upstream", "", "keep the value from the sandbox, and add it to requests under `URL`")
	flags.StringVar(&use.Header, "header", "", "with --upstream, add this `LINE`, with {} for the value (default \"Authorization: Bearer {}\")")
	internal := flags.Bool("internal", false, "keep it for grantd's own calls to models and git hosts; no grant reaches it")
	cmd.MarkFlagsMutuallyExclusive("internal", "env")
	cmd.MarkFlagsMutuallyExclusive("internal", "upstream")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		req := api.SetSecretRequest{SecretRef: api.SecretRef{Name: args[0]}, SecretUse: use}
		// An empty --upstream is for grantd to refuse: it must not hand the value to sandboxes.
		switch {
		case *internal:
			req.As = api.Internal
		case flags.Changed("upstream") || flags.Changed("header"):
			req.As = api.Injected
		case flags.Changed("env"):
			req.As = api.InEnv
		}
		req.Owner, err = owner()
		if err != nil {
			return err
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		req.Value, err = readSecret(cmd, req.Name)
		if err != nil {
			return fmt.Errorf("cannot read the value: %w", err)
		}
		s, err := client.SetSecret(cmd.Context(), req)
		if err == nil {
			ui.Notef(cmd, "set the secret %s of %s: %s", s.Name, s.Owner, describeUse(s.SecretUse))
		}
		return err
	}
	return cmd
}

func readSecret(cmd *cobra.Command, name string) ([]byte, error) {
	if in, ok := cmd.InOrStdin().(*os.File); ok && ui.IsTerminal(in) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Value of %s: ", name)
		defer fmt.Fprintln(cmd.ErrOrStderr())
		return term.ReadPassword(int(in.Fd()))
	}
	// The limit is above grantd's, so a value that is cut off here is refused there.
	value, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), 2*api.MaxSecretSize))
	if line, rest, ended := bytes.Cut(value, []byte("\n")); ended && len(rest) == 0 && utf8.Valid(line) {
		value = bytes.TrimSuffix(line, []byte("\r"))
	}
	return value, err
}

func describeUse(use api.SecretUse) string {
	switch use.As {
	case api.InEnv:
		return "in $" + use.Variable
	case api.Injected:
		return fmt.Sprintf("added to requests for %s, made through $%s", use.Upstream, use.Variable)
	case api.Internal:
		return "for grantd's own use"
	}
	return "on demand"
}

func lsCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List secrets, without their values",
		Long:  `An administrator or an auditor sees everyone's.`,
		Args:  ui.Args(),
	}
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		secrets, err := client.Secrets(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSONList(cmd, secrets)
		}
		rows := ui.NewTable(cmd, "NAME", "OWNER", "SET", "USE")
		for _, s := range secrets {
			rows.Row(s.Name, s.Owner.String(), s.Updated.Local().Format(time.DateTime), describeUse(s.SecretUse))
		}
		return rows.Flush()
	}
	return cmd
}

func rmCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm NAME",
		Short: "Remove a secret",
		Long:  `A sandbox that already has the value keeps it.`,
		Args:  secretName,
	}
	owner := ownerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ref := api.SecretRef{Name: args[0]}
		ref.Owner, err = owner()
		if err != nil {
			return err
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		ref, err = client.RemoveSecret(cmd.Context(), ref)
		if err == nil {
			ui.Notef(cmd, "removed the secret %s of %s", ref.Name, ref.Owner)
		}
		return err
	}
	return cmd
}

func getCommand(a *app.App) *cobra.Command {
	return &cobra.Command{
		Use:     "get NAME",
		Short:   "From inside a sandbox, print a secret that the grant names",
		Long:    `The run's log records its name.`,
		Example: `  PGPASSWORD=$(grantfs secret get db-password) psql`,
		Args:    secretName,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.CallSelf(nil, func(self *api.RunClient, _ string) error {
				value, err := self.Secret(cmd.Context(), args[0])
				if err == nil {
					_, err = cmd.OutOrStdout().Write(value)
				}
				return err
			})
		},
	}
}
