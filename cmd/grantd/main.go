// Command grantd signs grants and is the only way from a run to the store.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/heap"
	"github.com/grantfs/grantfs/grantd/version"
)

func main() {
	root := &cobra.Command{
		Use:           "grantd",
		Short:         "The authority of grantfs: it signs grants and alone holds the store's credentials",
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
		// An unset shell variable must not come to mean a default, such as the built-in store.
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			cmd.Flags().Visit(func(flag *pflag.Flag) {
				if flag.Value.String() == "" {
					err = fmt.Errorf("--%s is empty", flag.Name)
				}
			})
			return err
		},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\n  help: %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(serveCommand(), storeEnvCommand(), apiKeyCommand(), restoredCommand())
	if err := root.ExecuteContext(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "grantd:", err)
		os.Exit(1)
	}
}

// withConfig gives cmd the flags that find a grantd, and has it call run with that one's configuration.
func withConfig(cmd *cobra.Command, run func(context.Context, grantd.Config) error) *cobra.Command {
	file := cmd.Flags().String("config", "", "configuration `FILE` (default "+grantd.ConfigFile+", if it exists)")
	socket := cmd.Flags().String("socket", "", "`PATH` of the socket (default $GRANTD_ADDR, else /run/grantfs/grantd.sock)")
	state := cmd.Flags().String("state-dir", "", "`DIR` for the ledger and the built-in store (default /var/lib/grantfs)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := grantd.LoadConfig(*file)
		if err != nil {
			return err
		}
		config.Socket, config.StateDir = cmp.Or(*socket, config.Socket), cmp.Or(*state, config.StateDir)
		return run(cmd.Context(), config)
	}
	return cmd
}

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "serve",
		Short:   "Serve the API until interrupted",
		Example: "  grantd serve\n  AWS_REGION=eu-west-1 grantd serve --store aws",
		Args:    cobra.NoArgs,
	}
	store := cmd.Flags().String("store", "", "builtin (the default), aws, or the `URL` of an S3 service")
	return withConfig(cmd, func(ctx context.Context, config grantd.Config) error {
		config.Store = cmp.Or(*store, config.Store)
		ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // a second signal does not wait
		slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
		// Untouched, this takes no memory. It keeps a small heap from being collected over and over in a burst of requests.
		defer runtime.KeepAlive(make([]byte, 24<<20))
		heap.LimitGrowth(128 << 20)
		daemon, err := grantd.Start(ctx, config, slog.Default())
		if err != nil && ctx.Err() != nil { // a signal interrupted the start, which is no failure
			slog.Info("shutting down before serving", "interrupted", err)
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := systemd.SdNotify(true, systemd.SdNotifyReady); err != nil {
			slog.Warn("cannot tell systemd that grantd is ready", "error", err)
		}
		return daemon.Run(ctx)
	})
}

func storeEnvCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "store-env",
		Short:   "Print the built-in store's address and keys, for any S3 client",
		Example: "  eval \"$(sudo grantd store-env)\"\n  aws s3 ls s3://demo",
		Args:    cobra.NoArgs,
	}
	return withConfig(cmd, func(ctx context.Context, config grantd.Config) error {
		b, err := grantd.FindBuiltin(ctx, config)
		if err != nil {
			return err
		}
		_, err = fmt.Printf("export AWS_ENDPOINT_URL=%s\nexport AWS_REGION=us-east-1\nexport AWS_ACCESS_KEY_ID=%s\nexport AWS_SECRET_ACCESS_KEY=%s\n",
			b.URL(), b.AccessKey, b.SecretKey)
		return err
	})
}

func restoredCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restored",
		Short: "After restoring the ledger from a backup, revoke every grant and rotate the signing key",
		Long: `A ledger from a backup has forgotten the revocations and the spending since. This revokes
every grant that is still live, and rotates the signing key. Run it with every replica stopped.`,
		Args: cobra.NoArgs,
	}
	return withConfig(cmd, func(ctx context.Context, config grantd.Config) error {
		revoked, err := grantd.Restored(ctx, config)
		if err == nil {
			fmt.Fprintf(os.Stderr, "the ledger is ready to serve, with a new signing key; grants revoked: %d\n", revoked)
		}
		return err
	})
}

func apiKeyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "api-key NAME",
		Short:   "Print a new API key, and on standard error the entry that adds it to a policy",
		Example: "  (umask 077; grantd api-key node-1 > node-1.key)",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			key, sum := grantd.NewAPIKey()
			fmt.Fprintf(os.Stderr, "api_keys:\n  - name: %q\n    sha256: %q\n", args[0], sum)
			_, err := fmt.Println(key)
			return err
		},
	}
}
