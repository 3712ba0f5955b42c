package cli

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// replayed is the result of a replay, as `runs replay --json` prints it.
type replayed struct {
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

func runsReplayCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay RUN [-e NAME=VALUE]",
		Short: "Run a sandbox again on its inputs as they were",
		Long: `Run RUN's command again, in the same image, on the workspace as it was then. Model calls
are answered from the record. The replay publishes, holds and pushes nothing, and has no
network and no secrets. It needs the authority to read every file that RUN opened.

The report says which outputs match, and names the inputs that are gone or were never
recorded. A receipt has no standard input, and only the names of variables: give -e again.
The command's own output goes to standard error. The exit status is 0 if every output and
the command's status match, 1 if not, and 125 if the sandbox did not start.`,
		Example: `  grantfs runs replay last`,
		Args:    positional("RUN"),
	}
	f, asJSON := sandboxFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		box, err := f.sandbox(nil)
		if err != nil {
			return err
		}
		box.Stdout = os.Stderr
		s, err := f.sequelTo(cmd, a, args[0], receipt.Replay, &box)
		if err != nil {
			return withStatus(err, statusNotStarted)
		}
		status, err := f.launch(cmd, a, s.receipt.Run.Image, box, replayScope(s.claims), true)
		if err != nil {
			return withStatus(err, statusNotStarted)
		}
		result, err := s.judgeReplay(cmd.Context(), box.ID, status)
		switch {
		case err != nil:
		case *asJSON:
			err = printJSON(cmd, result)
		default:
			err = printReplayed(cmd, result)
		}
		if err == nil && !result.Matches {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}

// replayScope keeps what a grant reads, its limits and its models.
func replayScope(c *grant.Claims) grant.Scope {
	scope := scopeOf(c)
	scope.Capture, scope.MayAsk = new(false), false
	scope.Egress, scope.Network, scope.Secrets, scope.Sources = nil, "", nil, nil
	scope.Mode, scope.Write, scope.Outputs, scope.Protect, scope.Scratch = grant.ReadOnly, nil, "", nil, nil
	return scope
}

func (s *sequel) judgeReplay(ctx context.Context, container string, status int) (*replayed, error) {
	replay, err := report.RunOfContainer(ctx, s.client, container)
	if err != nil {
		return nil, err
	}
	if s.workspace != "" {
		defer revokeOwn(ctx, s.client, replay.Grant)
	}
	old := s.receipt.Run
	r := &replayed{Run: replay.ID, Original: old.ID, Status: status, Unavailable: []string{}}
	if old.Exit != nil {
		r.OriginalStatus = old.Exit.Workload
	}
	for _, e := range s.receipt.Events {
		if input := unrecorded(e.Event); input != "" {
			r.Unavailable = append(r.Unavailable, input)
		}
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
	err = s.look("", func(ctx context.Context, session *transfer.Session) (err error) {
		r.Comparison, err = transfer.Call(ctx, session, func(ctx context.Context, run *api.RunClient) (api.Comparison, error) {
			return run.Compare(ctx, replay.ID)
		})
		return err
	})
	r.Matches = r.Status == r.OriginalStatus && r.Hidden == 0 && r.matching() == len(r.Outputs)
	return r, err
}

// unrecorded names the input that an event tells of, if the receipt does not have its content.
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

func (r *replayed) matching() (n int) {
	for _, o := range r.Outputs {
		if o.Verdict == api.Matches {
			n++
		}
	}
	return n
}

func printReplayed(cmd *cobra.Command, r *replayed) error {
	rows := newTable(cmd)
	for _, o := range r.Outputs {
		rows.row(string(o.Verdict), o.Path)
	}
	for _, path := range r.Gone {
		rows.row("input gone", path)
	}
	for _, input := range slices.Concat(r.Unrecorded, r.Unavailable) {
		rows.row("never recorded", input)
	}
	if err := rows.flush(); err != nil {
		return err
	}
	text := fmt.Sprintf("replay %s of run %s: %d of %s matched; exit %d, and %d then", report.ShortID(r.Run), report.ShortID(r.Original),
		r.matching(), report.Count(len(r.Outputs), "output"), r.Status, r.OriginalStatus)
	if r.Hidden > 0 {
		text += fmt.Sprintf("; %d more not compared, because you may not read them", r.Hidden)
	}
	notef(cmd, "%s", text)
	return nil
}
