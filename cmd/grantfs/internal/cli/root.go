// Package cli is the grantfs command line.
//
// Each command is made by a function that takes the *app and is listed in newRoot. It writes results to
// cmd.OutOrStdout() and everything else to cmd.ErrOrStderr(), passes text that it did not write through report.Safe,
// and returns its failure, which Main prints.
package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/version"
)

// The headings under which the help lists commands; see cobra.Command.GroupID.
const (
	groupWork      = "work"
	groupAuthority = "authority"
	groupSandbox   = "sandbox"
)

// app is what all commands share. Nothing is loaded before a command asks for it.
type app struct {
	// configFile is the value of --config.
	configFile string
	node       func() (conf.Node, error)
	client     func() (*api.Client, error)
}

func newApp() *app {
	a := new(app)
	a.node = sync.OnceValues(func() (conf.Node, error) { return conf.LoadNode(a.configFile) })
	a.client = sync.OnceValues(func() (*api.Client, error) {
		node, err := a.node()
		if err != nil {
			return nil, err
		}
		if _, err := os.Stat(run.SandboxSocket); err == nil && !strings.Contains(node.Grantd, "://") {
			return nil, api.WithHint(errors.New("this command needs grantd, which a sandbox cannot reach"),
				"in a sandbox, use whoami, sync, delegate, ask and secret get; `grant verify --keys` works offline")
		}
		return node.Dial()
	})
	return a
}

// Main runs the command line of this process and returns its exit status.
func Main() int {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil))) // for mounts and recoveries
	root := newRoot(newApp())
	cmd, err := root.ExecuteC()
	return conclude(os.Stderr, cmd, err)
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "grantfs",
		Short: "Give agents signed, scoped access to a workspace in S3",
		Long: `An agent gets a signed grant, never a storage key. Its sandbox shows only what the
grant allows, and what it writes is checked by grantd and published as plain objects.`,
		Example: `  grantfs ws import --workspace s3://demo ./project
  grantfs run --workspace s3://demo --read src --write build alpine -- make
  grantfs runs show last`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVar(&a.configFile, "config", "",
		"read this node's settings from `FILE` (default /etc/grantfs/node.yaml)")
	root.AddGroup(
		&cobra.Group{ID: groupWork, Title: "Work with a workspace:"},
		&cobra.Group{ID: groupAuthority, Title: "Give and take authority:"},
		&cobra.Group{ID: groupSandbox, Title: "From inside a sandbox:"},
	)
	for _, command := range []func(*app) *cobra.Command{
		// One a line.
		runCommand,
		wsCommand,
		runsCommand,
		receiptCommand,
		mcpCommand,
		grantCommand,
		keysCommand,
		secretCommand,
		requestsCommand,
		mountCommand,
		unmountCommand,
		recoverCommand,
		drainCommand,
		doctorCommand,
		syncCommand,
		whoamiCommand,
		delegateCommand,
		askCommand,
	} {
		root.AddCommand(command(a))
	}
	explainMisuse(root)
	return root
}

// interruptible returns a context that the first SIGINT or SIGTERM ends, so that a command can clean up. A second
// signal kills the process. Commands that do not call it die at the first.
func interruptible(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
