package integration

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestTransfersOfALargeFileTakeLittleMemory(t *testing.T) {
	const limit = 256 << 20
	r := rig.New(t, rig.Options{})
	dir := r.TempDir()
	r.Sh(dir, "mkdir in; seq 40000000 > in/large").OK()
	for _, script := range []string{
		"grantfs ws import --workspace s3://demo in",
		"grantfs ws export --workspace s3://demo out; cmp in/large out/large",
		"grantfs ws cat --workspace s3://demo large | cmp - in/large",
	} {
		result, peak := r.Script(dir, script).Measure()
		result.OK()
		if peak > limit {
			t.Errorf("%s took %d MiB", script, peak>>20)
		}
	}

	// A reader that stops early is no failure of the run.
	r.Sh(dir, "grantfs ws cat --workspace s3://demo --offset 8388600 large | head -n 0 || test $? = 141").Prints("")
	wantText(t, r.Grantfs("runs", "ls", "--limit", "1").OK(), "exit 0")
}

func TestTransfersOutlastARestartOfGrantd(t *testing.T) {
	r := rig.New(t, rig.Options{})
	dir := r.TempDir()
	r.Sh(dir, "mkdir in; for i in $(seq 50); do echo $i > in/$i; done; seq 3000000 > in/large").OK()
	for _, args := range [][]string{{"import", filepath.Join(dir, "in")}, {"export", filepath.Join(dir, "out")}} {
		stall := r.Proxy.Inject(s3proxy.Stall, s3proxy.Key("large"))
		transfer := r.Command("grantfs", "ws", args[0], "--workspace", rig.Workspace, args[1]).Start()
		r.Eventually("the large file is on its way", func() bool { return stall.Hits() > 0 })
		r.Grantd.Kill()
		stall.Remove()
		r.Grantd.Start()
		transfer.Wait().Exits(0, "51 files")
	}
	r.Sh(dir, "diff -r in out").OK()
}

func TestAnExportThatEndsEarlyLeavesNoPartOfAFile(t *testing.T) {
	r := rig.New(t, rig.Options{})
	dir := r.TempDir()
	r.Put("large", strings.Repeat("new\n", 5<<20))
	r.SmallDisk(dir, "12m")
	r.WriteFile(filepath.Join(dir, "large"), "old\n")
	r.Grantfs("ws", "export", "--workspace", rig.Workspace, "--overwrite", dir).Exits(1, "cannot export large", "no space left")
	r.Sh(dir, "ls -A; cat large").Prints("large\nold")

	stall := r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Get), s3proxy.Key("large"), s3proxy.Not(s3proxy.First(1)))
	defer stall.Remove()
	export := r.Command("grantfs", "ws", "export", "--workspace", rig.Workspace, "--overwrite", dir).Start()
	r.Eventually("one range has arrived", func() bool { return r.Sh(dir, "ls -A").OK() != "large" })
	export.Signal(syscall.SIGINT)
	export.Wait().Exits(130)
	r.Sh(dir, "ls -A; cat large").Prints("large\nold")
}

func TestALongTransferShowsProgressOnlyOnATerminal(t *testing.T) {
	r := rig.New(t, rig.Options{})
	dir := r.TempDir()
	r.Put("large", strings.Repeat("x", 20<<20))
	r.Proxy.SetDelay(300 * time.Millisecond)
	wantText(t, r.Sh(dir, "script -qec 'grantfs ws export --workspace s3://demo a' /dev/null < /dev/null").OK(), "exporting", "% |")
	if stderr := r.Sh(dir, "grantfs ws export --workspace s3://demo b").Stderr; stderr != "exported 1 file, 20 MiB\n" {
		t.Errorf("with no terminal, standard error is %q", stderr)
	}
}

func TestAReaderWithoutRootExportsAndCannotImport(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const home = "/run/ann"
	r.Sh("/", `groupadd -f grantfs; useradd -M -G grantfs ann; install -d -o ann `+home+`; cd `+home+`
		cp "$(command -v grantfs)" .; mkdir -p in/locked; echo old > in/locked/f; chmod 555 in/locked
		grantfs ws import --workspace s3://demo in`).OK()
	asAnn := func(args string) rig.Result {
		return r.Sh(home, "HOME=$PWD setpriv --reuid ann --regid ann --init-groups ./grantfs ws "+args+" --workspace s3://demo")
	}
	asAnn("export out").OK()
	r.Put("locked/f", "newer\n")
	asAnn("export out").OK()
	r.Sh(home, "cat out/locked/f; stat -c %a out/locked").Prints("newer\n555")
	asAnn("import out").Exits(1, "policy lets ann only read")
}
