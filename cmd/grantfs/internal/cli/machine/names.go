package machine

import (
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/fusefs"
	"github.com/grantfs/grantfs/fusefs/run"
)

// DropNamesCommand returns the command that a run starts when it has too many files in memory.
func DropNamesCommand() *cobra.Command {
	return &cobra.Command{
		Use:    run.DropNamesCommand + " DIR",
		Hidden: true,
		Args:   ui.Args("DIR"),
		RunE:   func(_ *cobra.Command, args []string) error { return fusefs.DropNames(args[0]) },
	}
}
