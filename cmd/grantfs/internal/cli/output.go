package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode/utf16"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/grantd/api"
)

// jsonFlag gives cmd the flag --json.
func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

// printJSON writes value to standard output as one indented document.
func printJSON[T any](cmd *cobra.Command, value T) error {
	return writeJSON(cmd.OutOrStdout(), value, "  ")
}

// printJSONList is printJSON for a list, which is [] and not null when it is empty.
func printJSONList[T any](cmd *cobra.Command, list []T) error {
	return printJSON(cmd, append([]T{}, list...))
}

// writeJSON also escapes the characters that JSON permits and a terminal would act on.
func writeJSON[T any](w io.Writer, value T, indent string) error {
	var text strings.Builder
	enc := json.NewEncoder(&text)
	enc.SetIndent("", indent)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(value); err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	for _, r := range text.String() {
		if r == '\n' || report.Visible(r) {
			_, _ = out.WriteRune(r) // Flush reports it
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
	}
	return out.Flush()
}

// table lines up rows on standard output. Its cells may be untrusted.
type table struct {
	out     *bufio.Writer
	columns *tabwriter.Writer
}

// newTable starts a table, with a row of headings if any are given.
func newTable(cmd *cobra.Command, headings ...string) *table {
	out := bufio.NewWriter(cmd.OutOrStdout())
	t := &table{out: out, columns: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	if len(headings) > 0 {
		t.row(headings...)
	}
	return t
}

func (t *table) row(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = report.Safe(cell)
	}
	fmt.Fprintln(t.columns, strings.TrimRight(strings.Join(safe, "\t"), "\t"))
}

func (t *table) flush() error {
	if err := t.columns.Flush(); err != nil {
		return err
	}
	return t.out.Flush()
}

// notef writes one line, made safe, to standard error.
func notef(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), report.Safe(fmt.Sprintf(format, args...)))
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// printSummary writes to standard error the lines that a run ends with.
func printSummary(ctx context.Context, cmd *cobra.Command, client *api.Client, run string) error {
	summary, err := report.Summarize(ctx, client, run)
	if err != nil {
		return fmt.Errorf("cannot sum up run %s: %w", report.ShortID(run), err)
	}
	_, err = fmt.Fprint(cmd.ErrOrStderr(), summary)
	return err
}
