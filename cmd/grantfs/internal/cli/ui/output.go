// Package ui is what every command uses to parse arguments, print results and fail.
package ui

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

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

// PrintJSON writes value to standard output as one indented document.
func PrintJSON[T any](cmd *cobra.Command, value T) error {
	return WriteJSON(cmd.OutOrStdout(), value, "  ")
}

// PrintJSONList prints a list as JSON. An empty one is [], not null.
func PrintJSONList[T any](cmd *cobra.Command, list []T) error {
	return PrintJSON(cmd, append([]T{}, list...))
}

// WriteJSON writes value as JSON, and also escapes the characters that JSON permits and a terminal would act on.
func WriteJSON[T any](w io.Writer, value T, indent string) error {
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

// Table lines up rows on standard output. Its cells may be untrusted.
type Table struct {
	out     *bufio.Writer
	columns *tabwriter.Writer
}

// NewTable starts a table, with a row of headings if any are given.
func NewTable(cmd *cobra.Command, headings ...string) *Table {
	out := bufio.NewWriter(cmd.OutOrStdout())
	t := &Table{out: out, columns: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	if len(headings) > 0 {
		t.Row(headings...)
	}
	return t
}

// Row adds a row.
func (t *Table) Row(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = report.Safe(cell)
	}
	fmt.Fprintln(t.columns, strings.TrimRight(strings.Join(safe, "\t"), "\t"))
}

// Flush writes the table out.
func (t *Table) Flush() error {
	if err := t.columns.Flush(); err != nil {
		return err
	}
	return t.out.Flush()
}

// Notef writes one line, made safe, to standard error.
func Notef(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), report.Safe(fmt.Sprintf(format, args...)))
}

// IsTerminal reports whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// PrintSummary writes to standard error the lines that a run ends with.
func PrintSummary(ctx context.Context, cmd *cobra.Command, client *api.Client, run string) error {
	summary, err := report.Summarize(ctx, client, run)
	if err != nil {
		return fmt.Errorf("cannot sum up run %s: %w", report.ShortID(run), err)
	}
	_, err = fmt.Fprint(cmd.ErrOrStderr(), summary)
	return err
}

// Either returns yes if condition holds, and otherwise no.
func Either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
