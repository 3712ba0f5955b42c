// Package cli is the grantfs command line.
//
// Commands live in one package for each subject, and newRoot lists them. A command writes results to cmd.OutOrStdout()
// and everything else to cmd.ErrOrStderr(), passes text that it did not write through report.Safe, and returns its
// error, which Main prints.
package cli

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/env"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/forks"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/grants"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/machine"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/runs"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/sandbox"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/secrets"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/session"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ws"
	"github.com/grantfs/grantfs/grantd/version"
)

// Main runs the command line of this process and returns its exit status.
func Main() int {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil))) // for mounts and recoveries
	root := newRoot(app.New())
	cmd, err := root.ExecuteC()
	return ui.PrintError(os.Stderr, cmd, err)
}

func newRoot(a *app.App) *cobra.Command {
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
	root.PersistentFlags().StringVar(&a.ConfigFile, "config", "",
		"read this node's settings from `FILE` (default /etc/grantfs/node.yaml)")
	addGroup(root, "Work with a workspace:",
		sandbox.RunCommand(a), sandbox.MCPCommand(a), ws.Command(a), forks.Command(a), runs.Command(a), runs.ReceiptCommand(a),
		runs.LogsCommand(a), machine.ConsoleCommand(a),
		machine.MountCommand(a), machine.UnmountCommand(a), machine.RecoverCommand(a), machine.DrainCommand(), machine.DropNamesCommand(), machine.DoctorCommand(a))
	addGroup(root, "Work with sandboxes that keep running:",
		session.ExecCommand(a), session.PsCommand(a), session.PauseCommand(a), session.StopCommand(a), session.ServeCommand(a),
		env.Command(a))
	addGroup(root, "Give and take authority:",
		grants.Command(a), grants.KeysCommand(a), grants.RequestsCommand(a), secrets.Command(a))
	addGroup(root, "From inside a sandbox:",
		machine.SyncCommand(a), grants.WhoamiCommand(a), grants.DelegateCommand(a), grants.AskCommand(a), session.SpawnCommand())
	root.AddCommand(session.HiddenCommands(a)...)
	ui.ReportMisuse(root)
	return root
}

// addGroup adds commands that the help lists under one title.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}
