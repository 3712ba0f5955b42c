package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func secretCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "secret",
		GroupID: groupAuthority,
		Short:   "Keep secrets for runs, and read one from inside a sandbox",
		Long: `A secret belongs to a user, an agent or the platform, and exists for a run only if the
grant names it with --secret. Of several with one name, a run gets that of the root
grant's user, else that of the root grant's agent, else the platform's.`,
	}
	cmd.AddCommand(secretSetCommand(a), secretListCommand(a), secretRemoveCommand(a), secretGetCommand(a))
	return cmd
}

// secretName accepts one argument. Its errors repeat none, since the likely mistake is to give the value.
func secretName(cmd *cobra.Command, args []string) error {
	if len(args) > 1 {
		return misuse("give only NAME: a value goes on standard input, because other users can read a command line")
	}
	if err := positional("NAME")(cmd, args); err != nil {
		return err
	}
	return grant.CheckSecretName(args[0])
}

// ownerFlags gives cmd the flags that name a secret's owner, and returns a function that reads them.
func ownerFlags(cmd *cobra.Command) func() (api.Owner, error) {
	flags := cmd.Flags()
	user := flags.String("user", "", "the secret of the user `NAME` (default: yours)")
	agent := flags.String("agent", "", "the secret of the agent `NAME`")
	platform := flags.Bool("platform", false, "the platform's secret")
	cmd.MarkFlagsMutuallyExclusive("user", "agent", "platform")
	return func() (api.Owner, error) {
		switch {
		// An unset shell variable must not come to mean the caller.
		case (flags.Changed("user") || flags.Changed("agent")) && *user+*agent == "":
			return api.Owner{}, misuse("the owner's NAME is empty")
		case *platform:
			return api.Owner{Kind: api.OwnerPlatform}, nil
		case *agent != "":
			return api.Owner{Kind: api.OwnerAgent, Name: *agent}, nil
		}
		return api.Owner{Kind: api.OwnerUser, Name: *user}, nil
	}
}

func secretSetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Create or replace a secret",
		Long: `Read a value from standard input, or ask for it at a terminal, and keep it encrypted. A
value of one line loses its line ending; any other is kept byte for byte.

By default a sandbox reads it with "grantfs secret get". With --env it is also in a
variable. With --upstream the sandbox never holds it: programs call the URL in the
variable NAME_URL, and grantd adds the secret on the way.`,
		Example: `  grantfs secret set db-password --env PGPASSWORD < password.txt
  grantfs secret set tracker --platform --upstream https://tracker.example.com/api < token.txt`,
		Args: secretName,
	}
	owner, flags := ownerFlags(cmd), cmd.Flags()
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
		if req.Owner, err = owner(); err != nil {
			return err
		}
		client, err := a.client()
		if err != nil {
			return err
		}
		if req.Value, err = readSecret(cmd, req.Name); err != nil {
			return fmt.Errorf("cannot read the value: %w", err)
		}
		s, err := client.SetSecret(cmd.Context(), req)
		if err == nil {
			notef(cmd, "set the secret %s of %s: %s", s.Name, s.Owner, describeUse(s.SecretUse))
		}
		return err
	}
	return cmd
}

func readSecret(cmd *cobra.Command, name string) ([]byte, error) {
	if in, ok := cmd.InOrStdin().(*os.File); ok && isTerminal(in) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Value of %s: ", name)
		defer fmt.Fprintln(cmd.ErrOrStderr())
		return term.ReadPassword(int(in.Fd()))
	}
	// What is cut off here is still too long for grantd.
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

func secretListCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List secrets, without their values",
		Long:  "List your own secrets. An administrator or an auditor sees everyone's.",
		Args:  positional(),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		secrets, err := client.Secrets(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSONList(cmd, secrets)
		}
		rows := newTable(cmd, "NAME", "OWNER", "SET", "USE")
		for _, s := range secrets {
			rows.row(s.Name, s.Owner.String(), s.Updated.Local().Format(time.DateTime), describeUse(s.SecretUse))
		}
		return rows.flush()
	}
	return cmd
}

func secretRemoveCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm NAME",
		Short: "Remove a secret",
		Long:  "Remove one owner's secret. A sandbox that already holds the value keeps it.",
		Args:  secretName,
	}
	owner := ownerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ref := api.SecretRef{Name: args[0]}
		if ref.Owner, err = owner(); err != nil {
			return err
		}
		client, err := a.client()
		if err != nil {
			return err
		}
		if ref, err = client.RemoveSecret(cmd.Context(), ref); err == nil {
			notef(cmd, "removed the secret %s of %s", ref.Name, ref.Owner)
		}
		return err
	}
	return cmd
}

func secretGetCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "get NAME",
		Short:   "From inside a sandbox, print a secret that the grant names",
		Long:    "Write a secret's value to standard output, byte for byte. The run's log records its name.",
		Example: `  PGPASSWORD=$(grantfs secret get db-password) psql`,
		Args:    secretName,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.callSelf(nil, func(self *api.RunClient, _ string) error {
				value, err := self.Secret(cmd.Context(), args[0])
				if err == nil {
					_, err = cmd.OutOrStdout().Write(value)
				}
				return err
			})
		},
	}
}
