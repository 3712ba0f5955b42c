package session

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/attach"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/spawn"
)

// SpawnCommand returns `grantfs spawn`.
func SpawnCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "spawn [--agent NAME] [SCOPE] [-t] [-e NAME=VALUE] -- COMMAND...",
		Short: "Run a command in a child sandbox, with part of this grant",
		Long: `Delegates SCOPE, publishes what this sandbox has written, and runs COMMAND with this input and
output. The child has this sandbox's image, or that of the first --image. It shares this
sandbox's limits, and ends with it. The status is as for run.`,
		Example: `  grantfs spawn --agent reviewer --read src -- grep -r TODO src
  grantfs spawn --agent fixer --write src --fork fix -- ./fix.sh && grantfs fork merge fix`,
		Args: ui.Args("COMMAND..."),
	}
	flags := attach.Flags{Interactive: true}
	flags.AddEnv(cmd)
	cmd.Flags().BoolVarP(&flags.Terminal, "tty", "t", false, "give the command a terminal")
	agent := cmd.Flags().String("agent", "", "call the child `NAME` (default: this agent's name and -child)")
	workdir := cmd.Flags().StringP("workdir", "w", "", "start in `DIR`, which may be relative to /workspace")
	scopeFlags := app.AddScopeFlags(cmd)
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		scope, scopeErr := scopeFlags.Scope()
		env, envErr := flags.Env()
		if err := errors.Join(scopeErr, envErr); err != nil {
			return err
		}
		if !app.InSandbox() {
			return api.WithHint(errors.New("spawn works only inside a sandbox"), "outside one, use `grantfs grant delegate` and `grantfs run`")
		}
		if len(scope.Read)+len(scope.Write) == 0 {
			ui.Notef(cmd, "note: the child reads nothing; name its paths with --read or --write")
		}
		command, err := spawn.Command(api.Delegation{Agent: *agent, Scope: scope}, envd.Command{Args: args, Env: env, Dir: *workdir})
		if err != nil {
			return err
		}
		return statusOf(flags.Run(cmd.Context(), spawn.NewClient(), command))
	}
	return cmd
}
