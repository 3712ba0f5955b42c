package main

import (
	"os"

	"github.com/rogpeppe/go-internal/testscript"
)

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
	env := []string{"HOME=" + dir, "TMPDIR=" + dir, "chromium"}
	ts.Check(ts.Exec("env", append(append(env, flags...), "file://"+ts.MkAbs(args[0]))...))
}
