package rig

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/integration/rig/isolate"
)

// EnterEach is Enter for a test binary whose tests are independent. It builds the checkout once, and then gives each test a
// process with namespaces of its own, as many at a time as the flag -parallel says. The tests in first start before the
// others, so that no long one is left to run alone at the end.
func EnterEach(first []string, tags ...string) {
	if !isolate.Inside() {
		flag.Parse()
		exit(withBinaries(tags, func() (int, error) { return spawnEach(first) }))
	}
}

func testFlag(name string) string { return flag.Lookup("test." + name).Value.String() }

func spawnEach(first []string) (status int, err error) {
	parallel, err := strconv.Atoi(testFlag("parallel"))
	if err != nil {
		return 0, err
	}
	// Benchmarks need the machine to themselves, and -list cannot expand a pattern that names subtests.
	if parallel == 1 || testFlag("bench") != "" || testFlag("list") != "" || strings.Contains(testFlag("run"), "/") {
		return spawn()
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	defer stop()
	list, err := testProcess(ctx, "-test.list=(?:"+testFlag("run")+")").Output()
	if err != nil {
		return 0, fmt.Errorf("cannot list the tests: %w", err)
	}
	names := testName.FindAllString(string(list), -1)
	if len(names) < 2 {
		return spawn()
	}
	rank := func(name string) int { return slices.Index(slices.Concat(first, []string{name}), name) }
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })

	failed, err := runTests(ctx, names, parallel)
	if err != nil {
		return 0, fmt.Errorf("some tests did not start: %w", err)
	}
	if len(failed) > 0 {
		fmt.Printf("%d of %d tests failed: %s\nFAIL\n", len(failed), len(names), strings.Join(failed, " "))
		return 1, nil
	}
	fmt.Println("PASS")
	return 0, nil
}

var (
	testName = regexp.MustCompile(`(?m)^Test\w*$`)
	// verdict is the line with which a test binary ends. Under go test -json it begins with a marker.
	verdict = regexp.MustCompile(`(?m)^\x16?(PASS|FAIL)\n`)
)

// runTests prints each test's output when that test has ended, and returns the names of those that failed.
func runTests(ctx context.Context, names []string, parallel int) (failed []string, err error) {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(parallel)
	for _, name := range names {
		group.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			cmd := testProcess(ctx, "-test.run=^"+name+"$")
			out, err := cmd.CombinedOutput()
			report := bytes.NewBuffer(verdict.ReplaceAll(out, nil))
			if state := cmd.ProcessState; state != nil && testFlag("v") != "false" {
				fmt.Fprintf(report, "    %s used %.2fs of CPU\n", name, (state.UserTime() + state.SystemTime()).Seconds())
			}
			mu.Lock()
			defer mu.Unlock()
			fmt.Print(report)
			if err != nil {
				failed = append(failed, name)
			}
			return nil
		})
	}
	err = group.Wait()
	return failed, err
}

// testProcess returns a command that runs this binary with one more flag, in one set of namespaces.
func testProcess(ctx context.Context, arg string) *exec.Cmd {
	// The processes cannot share one log of the files that they use. Without that log, go test caches no result.
	cmd := exec.CommandContext(ctx, "/proc/self/exe", slices.Concat(os.Args[1:], []string{"-test.parallel=1", "-test.testlogfile=", arg})...)
	cmd.Args[0] = os.Args[0]
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that it removes its cgroups
	return cmd
}
