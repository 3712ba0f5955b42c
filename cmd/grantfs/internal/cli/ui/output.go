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
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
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
	enc := json.NewEncoder(terminalJSON{w})
	enc.SetIndent("", indent)
	enc.SetEscapeHTML(false)
	return enc.Encode(value)
}

// CopyJSON lays out one JSON value of any length as PrintJSON would.
func CopyJSON(w io.Writer, text io.Reader) error {
	in, out := jsontext.NewDecoder(text), jsontext.NewEncoder(terminalJSON{w}, jsontext.WithIndent("  "))
	for {
		token, err := in.ReadToken()
		if err == nil {
			err = out.WriteToken(token)
		}
		if err != nil || in.StackDepth() == 0 {
			return err
		}
	}
}

// terminalJSON escapes what a terminal would act on. Each write must be of whole tokens.
type terminalJSON struct{ w io.Writer }

func (t terminalJSON) Write(text []byte) (int, error) {
	safe := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if r == '\n' || report.Visible(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	if _, err := t.w.Write(safe); err != nil {
		return 0, err
	}
	return len(text), nil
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
	summary, err := report.Brief(ctx, client, run)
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
