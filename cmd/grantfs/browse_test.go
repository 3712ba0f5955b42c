package main

import (
	"os"

	"github.com/rogpeppe/go-internal/testscript"
)

// inTrixie runs its arguments among the programs and settings of Debian 13 that `make tools` has unpacked.
const inTrixie = `root=/var/cache/grantfs-test/trixie; mount --bind $root/etc /etc; mount --bind $root/usr /usr; exec "$@"`

// browse FILE loads a page in headless Chromium, and prints the document as the browser then has it.
func browse(ts *testscript.TestScript, _ bool, args []string) {
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + ts.MkAbs("profile"), "--dump-dom",
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	// Chromium makes a socket in the temporary directory, and the script's has too long a name for one.
	dir, err := os.MkdirTemp("", "chromium")
	ts.Check(err)
	defer os.RemoveAll(dir)
	command := []string{"HOME=" + dir, "TMPDIR=" + dir, "unshare", "--mount", "sh", "-ec", inTrixie, "sh", "/usr/lib/chromium/chromium"}
	ts.Check(ts.Exec("env", append(append(command, flags...), "file://"+ts.MkAbs(args[0]))...))
}
