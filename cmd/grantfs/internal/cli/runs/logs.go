package runs

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

// LogsCommand returns `grantfs logs`.
func LogsCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs RUN",
		Short: "Print what a sandbox wrote to its standard output and error",
		Long: `The last 4 MiB are kept, without the values of the run's secrets. You must be able to read
all that the run could. On a terminal, control characters are shown and not obeyed.`,
		Example: `  grantfs logs last
  grantfs logs -f 7f3a`,
		Args: ui.Args("RUN"),
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "go on until the run ends")
	raw := cmd.Flags().Bool("raw", false, "pass control characters to a terminal too")
	container := cmd.Flags().String("container", "", "in a pod, only the container `NAME`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		run, err := client.FindRun(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if run.Kind != api.KindSandbox {
			return api.WithHint(errors.New("run "+report.ShortID(run.ID)+" has no output, because it is not a sandbox"),
				"`grantfs runs ls` shows each run's kind")
		}
		out := map[api.Stream]io.WriteCloser{api.Stdout: shown(cmd.OutOrStdout(), *raw), api.Stderr: shown(cmd.ErrOrStderr(), *raw)}
		var at int64
		err = client.Output(cmd.Context(), run.ID, 0, *follow, func(p api.OutputPiece) error {
			if p.Offset > at {
				ui.Notef(cmd, "grantfs: %s of output was not kept", report.Size(p.Offset-at))
			}
			at = p.End()
			if out[p.Stream] == nil || *container != "" && p.Container != *container {
				return nil
			}
			_, err := out[p.Stream].Write(p.Data)
			return err
		})
		return errors.Join(err, out[api.Stdout].Close(), out[api.Stderr].Close())
	}
	return cmd
}

// shown returns a writer of untrusted bytes to w. Closing it leaves w open.
func shown(w io.Writer, raw bool) io.WriteCloser {
	if !raw && ui.IsTerminal(w) {
		return report.NewSafeWriter(w)
	}
	return unchanged{w}
}

type unchanged struct{ io.Writer }

func (unchanged) Close() error { return nil }
