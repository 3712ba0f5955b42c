package ws

import (
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
)

// progressDelay is how long a transfer takes before it gets a bar.
const progressDelay = 500 * time.Millisecond

// progressBar returns what draws a bar on standard error, if that is a terminal, and what removes it again.
func progressBar(cmd *cobra.Command, label string) (progress transfer.Progress, remove func()) {
	if !ui.IsTerminal(cmd.ErrOrStderr()) {
		return nil, func() {}
	}
	var bar *progressbar.ProgressBar
	begun := time.Now()
	// A bar that cannot be drawn is no reason to fail a transfer.
	progress = func(done, total int64) {
		if bar == nil && time.Since(begun) > progressDelay && done < total {
			bar = progressbar.NewOptions64(total,
				progressbar.OptionSetWriter(cmd.ErrOrStderr()), progressbar.OptionSetDescription(label),
				progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
				progressbar.OptionSetWidth(20), progressbar.OptionThrottle(100*time.Millisecond),
				progressbar.OptionClearOnFinish())
		}
		if bar != nil {
			_ = bar.Set64(done)
		}
	}
	return progress, func() {
		if bar != nil {
			_ = bar.Clear()
		}
	}
}
