package sandbox

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// replayResult is the result of a replay, as `runs replay --json` prints it.
type replayResult struct {
	Run      string `json:"run"`
	Original string `json:"original"`
	// Status and OriginalStatus are those of the two commands.
	Status         int `json:"status"`
	OriginalStatus int `json:"original_status"`
	api.Comparison
	// Unavailable names the inputs other than files that the replay had to do without.
	Unavailable []string `json:"unavailable"`
	Matches     bool     `json:"matches"`
}

// ReplayCommand returns `grantfs runs replay`.
func ReplayCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay RUN [-e NAME=VALUE]",
		Short: "Run a sandbox again on its inputs as they were",
		Long: `Model calls are answered from the record. A replay has no network, secrets or standard
input, and changes nothing. It needs to read all that RUN opened, and -e again. The
command's output goes to standard error. The status is 0 if the outputs and the exit
status match, 1 if not, and 125 if it did not start.`,
		Example: `  grantfs runs replay last`,
		Args:    ui.Args("RUN"),
	}
	f := sandboxFlags(cmd)
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		box, err := f.sandbox(nil)
		if err != nil {
			return err
		}
		box.Stdout = os.Stderr
		s, err := f.follow(cmd, a, args[0], receipt.Replay, &box)
		if err != nil {
			return ui.WithStatus(err, launch.StatusNotStarted)
		}
		defer s.receipt.Close()
		status, then, err := s.replay(box)
		if err != nil {
			return ui.WithStatus(err, launch.StatusNotStarted)
		}
		result, err := s.compareReplay(cmd.Context(), status, then)
		switch {
		case err != nil:
		case *asJSON:
			err = ui.PrintJSON(cmd, result)
		default:
			err = printReplay(cmd, result)
		}
		if err == nil && !result.Matches {
			return ui.ExitStatus(1)
		}
		return err
	}
	return cmd
}

// replay runs the earlier run's containers again, and returns the status that they have now and had then.
func (s *followUp) replay(box launch.Sandbox) (status, then int, err error) {
	if len(s.starts) > 1 {
		return s.replayPod(box, replayScope(s.claims))
	}
	s.starts[0].describe(&box)
	status, err = s.launch(s.cmd, s.app, s.starts[0].Image, box, replayScope(s.claims), true)
	return status, s.status(), err
}

// replayScope keeps what a grant reads, its limits and its models.
func replayScope(c *grant.Claims) grant.Scope {
	scope := c.Scope()
	scope.Capture, scope.MayAsk, scope.Expose, scope.Images = new(false), false, nil, nil
	scope.Egress, scope.Network, scope.Secrets, scope.Sources = nil, "", nil, nil
	scope.Mode, scope.Write, scope.Outputs, scope.Protect, scope.Scratch = grant.ReadOnly, nil, "", nil, nil
	return scope
}

func (s *followUp) compareReplay(ctx context.Context, status, then int) (*replayResult, error) {
	replay, err := s.client.FindRun(ctx, s.runID)
	if err != nil {
		return nil, err
	}
	if s.Workspace != "" {
		defer app.Release(ctx, s.client, replay.Grant)
	}
	old := s.receipt.Run
	r := &replayResult{Run: replay.ID, Original: old.ID, Status: status, OriginalStatus: then, Unavailable: []string{}}
	err = s.receipt.Events(func(e receipt.Entry) error {
		if input := unrecorded(e.Event); input != "" {
			r.Unavailable = append(r.Unavailable, input)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if old.Follows.As == receipt.Retry {
		// A container that is started again keeps its files. The caller need not be able to see that run.
		if before, err := s.client.FindRun(ctx, old.Follows.Run); err == nil && before.Container == old.Container {
			r.Unavailable = append(r.Unavailable, "the root file system that run "+report.ShortID(before.ID)+" left")
		}
	}
	for _, name := range old.Setting.Lacking(replay.Setting) {
		r.Unavailable = append(r.Unavailable, "the variable "+name)
	}
	err = s.client.Events(ctx, replay.ID, func(e receipt.Event) error {
		if e.Kind == receipt.Exec && e.Process != nil {
			r.Unavailable = append(r.Unavailable, s.lackingVariables(e.Process)...)
		}
		if e.Kind == receipt.Refused && e.Action == grant.CallModel {
			r.Unavailable = append(r.Unavailable, "an answer of the model "+e.Target)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(r.Unavailable)
	r.Unavailable = slices.Compact(r.Unavailable)
	err = s.readEarlier("", func(ctx context.Context, session *transfer.Session) (err error) {
		r.Comparison, err = transfer.Call(ctx, session, func(ctx context.Context, run *api.RunClient) (api.Comparison, error) {
			return run.Compare(ctx, replay.ID)
		})
		return err
	})
	r.Matches = r.Status == r.OriginalStatus && r.Hidden == 0 && r.matching() == len(r.Outputs)
	return r, err
}

// lackingVariables names what the original of a replayed pod's container had set, and the container has not.
func (s *followUp) lackingVariables(again *receipt.Process) (inputs []string) {
	for _, old := range s.starts {
		if old.ImageDigest == again.ImageDigest && slices.Equal(old.Command, again.Command) {
			for _, name := range old.Setting.Lacking(again.Setting) {
				inputs = append(inputs, "the variable "+name)
			}
		}
	}
	return inputs
}

// unrecorded names the input that an event refers to, if the receipt does not have its content.
func unrecorded(e receipt.Event) string {
	switch {
	case e.Kind == receipt.Connected:
		return "traffic with " + e.Target
	case e.Kind == receipt.Requested:
		return "the reply to " + e.Target
	case e.Kind == receipt.Secret:
		return "the secret " + e.Target
	case e.Kind == receipt.Fetched:
		return "a fetch from " + e.Target
	case e.Kind == receipt.Exec && e.Process != nil && e.Process.Image == "" && e.Process.ImageDigest == "":
		return fmt.Sprintf("what the exec of %q did", e.Process.Command)
	case e.Kind == receipt.Delegated:
		return "what was done under the delegated grant " + report.ShortID(e.Target)
	case e.Kind == receipt.Read && e.Path == "":
		return "the reads past the bound of the log"
	}
	return ""
}

func (r *replayResult) matching() (n int) {
	for _, o := range r.Outputs {
		if o.Verdict == api.Matches {
			n++
		}
	}
	return n
}

func printReplay(cmd *cobra.Command, r *replayResult) error {
	rows := ui.NewTable(cmd)
	for _, o := range r.Outputs {
		rows.Row(string(o.Verdict), o.Path)
	}
	for _, path := range r.Gone {
		rows.Row("input gone", path)
	}
	for _, input := range slices.Concat(r.Unrecorded, r.Unavailable) {
		rows.Row("never recorded", input)
	}
	if err := rows.Flush(); err != nil {
		return err
	}
	text := fmt.Sprintf("replay %s of run %s: %d of %s matched; exit %d, and %d then", report.ShortID(r.Run), report.ShortID(r.Original),
		r.matching(), report.Count(len(r.Outputs), "output"), r.Status, r.OriginalStatus)
	if r.Hidden > 0 {
		text += fmt.Sprintf("; %d more not compared, because you may not read them", r.Hidden)
	}
	ui.Notef(cmd, "%s", text)
	return nil
}
