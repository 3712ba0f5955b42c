// Command grantfs mints grants, runs sandboxes, mounts workspaces and reports on runs.
package main

import (
	"os"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli"
)

func main() { os.Exit(cli.Main()) }
