package machine

import (
	"errors"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

// ConsoleCommand returns `grantfs console`.
func ConsoleCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Answer requests, review changes and follow runs in a browser",
		Long: `Prints a link that signs one browser in as you, and on a desktop opens it. Whoever uses
the link first has your authority, so do not share it.`,
		Args: ui.Args(),
	}
	asJSON := ui.JSONFlag(cmd)
	noOpen := cmd.Flags().Bool("no-open", false, "only print the link")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		link, err := client.ConsoleLink(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSON(cmd, link)
		}
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), report.Safe(link.URL)); err != nil {
			return err
		}
		ui.Notef(cmd, "the link works once, within %s", grant.Duration(time.Until(link.Expires).Round(time.Minute)))
		if *noOpen || !ui.IsTerminal(cmd.OutOrStdout()) || os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") == "" {
			return nil
		}
		if err := openLink(link.URL); err != nil {
			ui.Notef(cmd, "note: cannot open a browser, so paste the link into one: %v", err)
		}
		return nil
	}
	return cmd
}

// openLink opens a private file that leads to the link, because any user of the machine can read a command line.
func openLink(link string) error {
	dir, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	file := filepath.Join(dir, "grantfs", "console.html")
	page := fmt.Sprintf(`<!doctype html><meta http-equiv="refresh" content="0; url=%s">`, html.EscapeString(link))
	err = errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), renameio.WriteFile(file, []byte(page), 0o600, renameio.WithStaticPermissions(0o600)))
	if err != nil {
		return err
	}
	// It may last as long as the browser, which must outlast the terminal.
	open := exec.Command("xdg-open", file)
	open.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return open.Start()
}
