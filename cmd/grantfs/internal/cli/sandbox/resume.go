package sandbox

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// ResumeCommand returns `grantfs runs resume`.
func ResumeCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume RUN [--container NAME] [--grant TOKEN | SCOPE] [-it] [-e NAME=VALUE] [-- COMMAND...]",
		Short: "Continue a stopped sandbox under a fresh grant",
		Long: `Restores RUN's captured root file system, takes over its held changes, and runs its
command or COMMAND. With no --grant, the new one has RUN's scope, reads RUN's outputs,
and adds SCOPE. The status is as for run.`,
		Example: `  grantfs runs resume last
  grantfs runs resume 7f3a --ttl 4h -it -- bash`,
		Args: ui.Args("RUN", "[COMMAND...]"),
	}
	f := sandboxFlags(cmd).withTerminal(cmd)
	f.scope = app.AddScopeFlags(cmd)
	container := cmd.Flags().String("container", "", "of a pod with several containers, resume `NAME`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		box, err := f.sandbox(args[1:])
		if err != nil {
			return err
		}
		s, err := f.follow(cmd, a, args[0], receipt.Resume, &box)
		if err != nil {
			return ui.WithStatus(err, launch.StatusNotStarted)
		}
		defer s.receipt.Close()
		old, err := latestStart(s.starts, *container)
		if err != nil {
			return ui.WithStatus(fmt.Errorf("cannot resume run %s: %w", report.ShortID(s.receipt.Run.ID), err), launch.StatusNotStarted)
		}
		old.describe(&box)
		scope, err := s.resumedScope()
		if err != nil {
			return err
		}
		if f.scope.Given() {
			typed, _, err := f.mintScope()
			if err != nil {
				return err
			}
			scope = typed.Over(scope)
		}
		if err := s.noteTakenOver(); err != nil {
			return err
		}
		box.Prepare = func(apply func(string, func(io.Writer) error) error) error { return s.restore(old.Capture, apply) }
		return f.runToEnd(cmd, a, old.Image, box, scope, !f.scope.Given())
	}
	return cmd
}

// noteTakenOver says so if another run has resumed the earlier one's held changes.
func (s *followUp) noteTakenOver() error {
	noted := false
	return s.receipt.Events(func(e receipt.Entry) error {
		if e.Kind == receipt.Resumed && !noted {
			ui.Notef(s.cmd, "note: its held changes were already taken over %s", report.Safe(e.Reason))
			noted = true
		}
		return nil
	})
}

// resumedScope returns the earlier run's scope, plus the right to read the files that it could see only because it
// wrote them.
func (s *followUp) resumedScope() (grant.Scope, error) {
	scope := s.claims.Scope()
	rules, err := s.claims.Rules()
	if err != nil {
		return scope, err
	}
	own := map[string]bool{}
	err = s.receipt.Events(func(e receipt.Entry) error {
		wrote := (e.Kind == receipt.Published || e.Kind == receipt.Held) && e.Action.OnPath()
		// Naming a path in hidden history would show whatever is there now.
		if d := rules.Check(grant.Read, e.Path, false); wrote && !d.Allowed && d.Rule.Kind != grant.HiddenHistory && len(own) <= app.MaxScopePaths {
			own[e.Path] = true
		}
		return nil
	})
	paths := slices.Sorted(maps.Keys(own))
	if len(paths) > app.MaxScopePaths {
		ui.Notef(s.cmd, "note: it wrote more outputs than a grant can name, so a new grant reads all of %s", report.Safe(s.claims.Outputs))
		paths = []string{s.claims.Outputs}
	}
	if len(paths) > 0 {
		scope.Read = append(scope.Read, app.ReadScope(paths...).Read...)
	}
	return scope, err
}

// restore puts the earlier run's capture back over the image. In a pod, name is that of one container's capture.
func (s *followUp) restore(name string, apply func(mediaType string, write func(io.Writer) error) error) error {
	if !s.claims.Capture {
		ui.Notef(s.cmd, "note: run %s had capture off, so the root file system is the image's", report.ShortID(s.receipt.Run.ID))
		return nil
	}
	dir := path.Join(s.claims.CapturePath(s.receipt.Run.ID), name)
	return s.readEarlier(dir, func(ctx context.Context, session *transfer.Session) error {
		capture, err := session.OpenCapture(ctx, s.receipt.Stream, dir)
		if capture == nil || err != nil {
			return err
		}
		if kind := capture.Packages(); kind != "" {
			if err := apply(kind, func(w io.Writer) error { return capture.WritePackages(ctx, w) }); err != nil {
				return err
			}
		}
		if kind := capture.Private(); kind != "" {
			fetch := func(w io.Writer) error { return s.client.CopyPrivate(ctx, w, s.receipt.Run.ID, name) }
			if err := apply(kind, func(w io.Writer) error { return capture.WritePrivate(w, fetch) }); err != nil {
				return err
			}
		}
		err = apply(launch.PlainLayer, func(w io.Writer) error { return capture.WriteRest(ctx, w) })
		if len(capture.Missing) > 0 {
			ui.Notef(s.cmd, "note: not restored, because the capture lacks them: %s", report.Sample(capture.Missing))
		}
		return err
	})
}
