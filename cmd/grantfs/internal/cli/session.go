package cli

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

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// ownGrantTTL has to outlast the longest transfer. The token stays in this process, and is revoked at the end.
	ownGrantTTL   = grant.Duration(24 * time.Hour)
	revokeTimeout = 5 * time.Second
	// statusSignal plus a signal's number is what a shell reports for a process that the signal killed.
	statusSignal = 128
)

// maxScopePaths is how many paths a command's own grant names, well within the limit on a grant's patterns.
const maxScopePaths = 64

// reading returns the scope that reads paths and all below them. No path, or "", is the whole workspace.
func reading(paths ...string) grant.Scope {
	scope := grant.Scope{Mode: grant.ReadOnly}
	for _, path := range scopePaths(paths) {
		scope.Read = append(scope.Read, grant.TypedPath(path))
	}
	return scope
}

// browsing is reading for a directory. It also asks for the rest, without which the captures in it would be hidden.
func browsing(dir string) grant.Scope { return reading(slices.Compact([]string{dir, ""})...) }

// writing is like reading, for a scope that also writes.
func writing(paths ...string) grant.Scope {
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
	if len(paths) == 0 || len(paths) > maxScopePaths {
		return []string{""}
	}
	return paths
}

// job is a command that works on a workspace as a run of kind api.
type job struct {
	app       *app
	cmd       *cobra.Command
	authority *authority
	// view is the run through whose eyes to see the workspace, as the user named it.
	view string
	// viewed is that run, once the job has started.
	viewed api.Run
	// undoes means that the job takes that run's changes back, and sees the workspace as it is.
	undoes bool
}

// newJob gives cmd the flags of a job.
func newJob(a *app, cmd *cobra.Command) *job {
	return &job{app: a, cmd: cmd, authority: authorityFlags(cmd)}
}

// viewFlag adds --run.
func (j *job) viewFlag() *job {
	j.cmd.Flags().StringVar(&j.view, "run", "", "see the workspace as `RUN` does, held changes included")
	return j
}

// do calls work in a new run, under the grant that the flags give or else one minted for scope.
func (j *job) do(scope grant.Scope, work func(context.Context, *transfer.Session) error) error {
	ctx, stop := interruptible(j.cmd)
	defer stop()
	// A reader that goes away, such as head, must not keep the run from being finished.
	signal.Ignore(syscall.SIGPIPE)
	client, err := j.app.client()
	if err != nil {
		return err
	}
	if err := j.findView(ctx, client); err != nil {
		return err
	}
	scope.TTL = ownGrantTTL
	p, err := j.authority.resolve(ctx, j.cmd, client, scope, true)
	if err != nil {
		return err
	}
	if j.authority.workspace != "" {
		defer revokeOwn(ctx, client, p.claims.ID)
		if scope.Mode != grant.ReadOnly && !p.claims.Mode.Writes() {
			return api.WithHint(fmt.Errorf("cannot write to %s: grantd's policy lets %s only read there", p.claims.Workspace, p.claims.User),
				"get a grant from someone who may write, and give it with --grant")
		}
	}
	node, _ := os.Hostname() // only for the record
	command := append(strings.Fields(j.cmd.CommandPath()), j.cmd.Flags().Args()...)
	info := api.RunInfo{Node: node, Command: command, View: j.viewed.ID}
	if j.undoes {
		info.View, info.Follows = "", receipt.Link{Run: j.viewed.ID, As: receipt.Undo}
	}
	session, err := transfer.Open(ctx, client, api.StartRequest{Token: p.token, Agent: p.agent, RunInfo: info}, transfer.Limits{})
	if err != nil {
		return withStatus(err, transfer.Exit(err).Status())
	}
	failure := work(ctx, session)
	if errors.Is(failure, syscall.EPIPE) {
		return cmp.Or[error](session.Close(ctx, nil), exitStatus(statusSignal+syscall.SIGPIPE))
	}
	err = session.Close(ctx, failure)
	switch {
	case failure != nil && ctx.Err() != nil:
		return withStatus(failure, statusSignal+int(syscall.SIGINT))
	case failure != nil:
		return withStatus(failure, transfer.Exit(failure).Status())
	case err != nil:
		// The work is done, and a failing status would have a script do it again.
		notef(j.cmd, "note: cannot record the end of run %s: %v", report.ShortID(session.ID()), err)
	}
	return nil
}

// onRun is do for the arguments RUN [PATH...]. work gets no paths for the whole workspace.
func (j *job) onRun(args []string, scope func(...string) grant.Scope, work func(context.Context, *transfer.Session, []string) error) error {
	j.view = args[0]
	paths, err := workspacePaths(args[1:])
	if err != nil {
		return err
	}
	if slices.Contains(paths, "") {
		paths = nil
	}
	return j.do(scope(paths...), func(ctx context.Context, s *transfer.Session) error { return work(ctx, s, paths) })
}

// nothing says that the arguments RUN [PATH...] selected no change. lack is as in "holds no changes".
func (j *job) nothing(lack string, args []string) string {
	text := fmt.Sprintf("run %s %s", report.ShortID(j.viewed.ID), lack)
	if len(args) > 1 {
		text += " there"
	}
	if j.authority.workspace == "" {
		text += " that the grant shows"
	}
	return text
}

// findView looks up the viewed run, whose workspace is the default.
func (j *job) findView(ctx context.Context, client *api.Client) (err error) {
	if j.view == "" {
		return nil
	}
	if j.viewed, err = client.FindRun(ctx, j.view); err != nil {
		return err
	}
	if j.authority.check(j.cmd) != nil {
		j.authority.workspace = cmp.Or(j.authority.workspace, j.viewed.Workspace.String())
	}
	return nil
}

// revokeOwn ends a grant that was minted for one command, so that it is not listed as live.
func revokeOwn(ctx context.Context, client *api.Client, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), revokeTimeout)
	defer cancel()
	_ = client.Release(ctx, id) // nobody holds its token, so at worst it runs out
}

// workspacePaths turns paths as people type them into the workspace's own form.
func workspacePaths(typed []string) ([]string, error) {
	paths := make([]string, len(typed))
	for i, path := range typed {
		var err error
		if paths[i], err = grant.CleanPath(path); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// optionalPath is grant.CleanPath for args[i], which if it is absent means the whole workspace.
func optionalPath(args []string, i int) (string, error) {
	if i >= len(args) {
		return "", nil
	}
	return grant.CleanPath(args[i])
}
