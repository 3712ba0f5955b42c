package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

const (
	// ownGrantTTL has to outlast the longest transfer. The token stays in this process, and is revoked at the end.
	ownGrantTTL = grant.Duration(24 * time.Hour)
	// revokeTimeout is short because a grant that is not revoked only stays listed until it expires.
	revokeTimeout = 5 * time.Second
	// statusSignal plus a signal's number is what a shell reports for a process that the signal killed.
	statusSignal = 128
)

// MaxScopePaths is how many paths a command's own grant names, well within the limit on a grant's patterns.
const MaxScopePaths = 64

// ReadScope returns the scope that reads paths and all below them. No path, or "", is the whole workspace.
func ReadScope(paths ...string) grant.Scope {
	scope := grant.Scope{Mode: grant.ReadOnly}
	for _, path := range scopePaths(paths) {
		scope.Read = append(scope.Read, grant.TypedPath(path))
	}
	return scope
}

// WriteScope returns the scope that reads and writes paths and all below them.
func WriteScope(paths ...string) grant.Scope {
	var scope grant.Scope
	for _, path := range scopePaths(paths) {
		// A write has to see whether a file stands where one of its parents should be.
		top, _, _ := strings.Cut(path, "/")
		// The path itself may name a capture.
		scope.Read = append(scope.Read, grant.TypedPath(top), grant.TypedPath(path))
		scope.Write = append(scope.Write, grant.TypedPath(path))
	}
	return scope
}

// scopePaths returns paths, or the whole workspace if there are none or too many.
func scopePaths(paths []string) []string {
	if len(paths) == 0 || len(paths) > MaxScopePaths {
		return []string{""}
	}
	return paths
}

// Job is a command's work on a workspace. It is recorded as a run of kind api.
type Job struct {
	App   *App
	Cmd   *cobra.Command
	Flags *GrantFlags
	// View names the run whose view of the workspace to use, held changes included.
	View string
	// Viewed is that run, once the job has started.
	Viewed api.Run
	// Undoes means that the job undoes the viewed run, so it sees the workspace as it is now.
	Undoes bool
}

// NewJob gives cmd the flags of a job.
func NewJob(a *App, cmd *cobra.Command) *Job {
	return &Job{App: a, Cmd: cmd, Flags: AddGrantFlags(cmd).ForkFlag(cmd)}
}

// ViewFlag adds --run.
func (j *Job) ViewFlag() *Job {
	flags := pflag.NewFlagSet("--run", pflag.ContinueOnError)
	flags.StringVar(&j.View, "run", "", "see the workspace as `RUN` does, held changes included")
	ui.AddShared(j.Cmd, flags)
	return j
}

// Do calls work in a new run, under the grant that the flags give or else one minted for scope.
func (j *Job) Do(scope grant.Scope, work func(context.Context, *transfer.Session) error) error {
	ctx, stop := ui.Interruptible(j.Cmd)
	defer stop()
	// A reader that goes away, such as head, must not keep the run from being finished.
	signal.Ignore(syscall.SIGPIPE)
	client, err := j.App.Client()
	if err != nil {
		return err
	}
	if err := j.findView(ctx, client); err != nil {
		return err
	}
	scope.TTL = ownGrantTTL
	p, err := j.Flags.Resolve(ctx, j.Cmd, client, scope, true)
	if err != nil {
		return err
	}
	if j.Flags.Workspace != "" {
		defer Release(ctx, client, p.Claims.ID)
		if scope.Mode != grant.ReadOnly && !p.Claims.Mode.Writes() {
			return api.WithHint(fmt.Errorf("cannot write to %s: grantd's policy lets %s only read there", p.Claims.Workspace, p.Claims.User),
				"get a grant from someone who may write, and give it with --grant")
		}
	}
	node, _ := os.Hostname() // the name is optional
	command := append(strings.Fields(j.Cmd.CommandPath()), j.Cmd.Flags().Args()...)
	info := api.RunInfo{Node: node, Command: command, View: j.Viewed.ID}
	if j.Undoes {
		info.View, info.Follows = "", receipt.Link{Run: j.Viewed.ID, As: receipt.Undo}
	}
	session, err := transfer.Open(ctx, client, api.StartRequest{Token: p.Token, Agent: p.Agent, RunInfo: info}, transfer.Limits{})
	if err != nil {
		return ui.WithStatus(err, transfer.Exit(err).Status())
	}
	failure := work(ctx, session)
	if errors.Is(failure, syscall.EPIPE) {
		return cmp.Or[error](session.Close(ctx, nil), ui.ExitStatus(statusSignal+syscall.SIGPIPE))
	}
	err = session.Close(ctx, failure)
	switch {
	case failure != nil && ctx.Err() != nil:
		return ui.WithStatus(failure, statusSignal+int(syscall.SIGINT))
	case failure != nil:
		return ui.WithStatus(failure, transfer.Exit(failure).Status())
	case err != nil:
		// The work is done, and a failing status would have a script do it again.
		ui.Notef(j.Cmd, "note: cannot record the end of run %s: %v", report.ShortID(session.ID()), err)
	}
	return nil
}

// OnRun calls Do for a command whose arguments are RUN [PATH...]. work gets no paths if they mean the whole workspace.
func (j *Job) OnRun(args []string, scope func(...string) grant.Scope, work func(context.Context, *transfer.Session, []string) error) error {
	j.View = args[0]
	paths, err := WorkspacePaths(args[1:])
	if err != nil {
		return err
	}
	if slices.Contains(paths, "") {
		paths = nil
	}
	return j.Do(scope(paths...), func(ctx context.Context, s *transfer.Session) error { return work(ctx, s, paths) })
}

// Nothing returns the message for arguments RUN [PATH...] that selected no change. lack is a phrase such as "holds no
// changes".
func (j *Job) Nothing(lack string, args []string) string {
	text := fmt.Sprintf("run %s %s", report.ShortID(j.Viewed.ID), lack)
	if len(args) > 1 {
		text += " there"
	}
	if j.Flags.Workspace == "" {
		text += " that the grant shows"
	}
	return text
}

// findView looks up the viewed run, whose workspace is the default.
func (j *Job) findView(ctx context.Context, client *api.Client) (err error) {
	if j.View == "" {
		return nil
	}
	j.Viewed, err = client.FindRun(ctx, j.View)
	if err != nil {
		return err
	}
	if j.Flags.Check(j.Cmd) != nil {
		j.Flags.Workspace = cmp.Or(j.Flags.Workspace, j.Viewed.Workspace.String())
	}
	return nil
}

// Release ends a grant that was minted for one command, so that it is not listed as live.
func Release(ctx context.Context, client *api.Client, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), revokeTimeout)
	defer cancel()
	_ = client.Release(ctx, id) // nobody holds its token, so at worst it runs out
}

// WorkspacePaths turns paths as people type them into the workspace's own form.
func WorkspacePaths(typed []string) ([]string, error) {
	paths := make([]string, len(typed))
	for i, path := range typed {
		var err error
		paths[i], err = grant.CleanPath(path)
		if err != nil {
			return nil, err
		}
	}
	return paths, nil
}
