package ui

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

// Exit statuses besides those of a run.
const (
	StatusFailure = 1
	statusMisuse  = 2
)

// ExitStatus is an error that ends the process with that status and prints nothing. Zero is success.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// statusError is a failure that is printed and has an exit status of its own.
type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// WithStatus makes err end the process with status in place of 1.
func WithStatus(err error, status int) error { return statusError{err, status} }

// Misuse reports a wrong command line. It is printed with the command's synopsis, and the status is 2.
func Misuse(format string, args ...any) error {
	return WithStatus(fmt.Errorf(format, args...), statusMisuse)
}

// PrintError prints the error with which cmd ended and returns the exit status.
func PrintError(w io.Writer, cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[ExitStatus](err); ok {
		return int(status)
	}
	// Every line but the first is indented, so that a name with a newline cannot pass for another message.
	prefix := "grantfs: "
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(w, prefix+report.Safe(strings.TrimPrefix(line, "  ")))
		prefix = "  "
	}
	failure, ok := errors.AsType[statusError](err)
	if !ok {
		return StatusFailure
	}
	if failure.status == statusMisuse {
		fmt.Fprintf(w, "  usage: %s\n  help: %s --help\n", Synopsis(cmd), cmd.CommandPath())
	}
	return failure.status
}

// Synopsis returns how a command is typed.
func Synopsis(cmd *cobra.Command) string {
	if cmd.HasSubCommands() {
		return cmd.CommandPath() + " COMMAND"
	}
	return strings.TrimSuffix(cmd.UseLine(), " [flags]")
}

// ReportMisuse gives cobra's usage errors, for cmd and all below it, a synopsis and status 2. It also rejects unknown
// subcommands, which cobra would answer with the help and status 0.
func ReportMisuse(cmd *cobra.Command) {
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.HasSubCommands() {
			// The flag may be right for the verb that was meant.
			err = cmp.Or(unknownVerb(cmd, cmd.Flags().Args()), err)
		}
		return Misuse("%w", err)
	})
	if !cmd.Runnable() {
		cmd.Args = unknownVerb
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	check := cmd.Args
	if check == nil {
		check = cobra.ArbitraryArgs
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := errors.Join(check(cmd, args), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return Misuse("%w", err)
		}
		return nil
	}
	for _, sub := range cmd.Commands() {
		ReportMisuse(sub)
	}
}

func unknownVerb(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	err := fmt.Errorf("%s has no command %q", cmd.CommandPath(), args[0])
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return api.WithHint(err, "did you mean "+strings.Join(near, " or ")+"?")
	}
	return err
}

// Interruptible returns a context that the first SIGINT or SIGTERM ends, so that a command can clean up. A second
// signal kills the process. Commands that do not call it die at the first.
func Interruptible(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
