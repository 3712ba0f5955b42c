// Command bench times the same work on grantfs and its peers, against an S3 server behind a slow proxy.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

var (
	suite  = flag.String("suite", "main", "which rows: main, tasks, features, untuned or growth, or several with commas between")
	runs   = flag.Int("runs", 3, "how many times to measure each row with each peer")
	delay  = flag.Duration("delay", 20*time.Millisecond, "what the proxy adds to each S3 request")
	limit  = flag.Duration("limit", 20*time.Second, "when to give up on one measurement of another tool's mount")
	report = flag.String("report", "", "write SUITE.md and SUITE.svg in this `directory`")
	during = flag.String("during", "", "a `command`, such as a profiler, to run while the clock does; it has $PEER_PID, $GRANTD_PID and $STORE_PID")
	list   = flag.Bool("list", false, "list the suite's rows and stop")
)

var suites = map[string][]row{"main": mainRows, "untuned": untunedRows, "growth": growthRows, "tasks": taskRows, "features": featureRows}

func main() {
	rowNames, peerNames := regexp.MustCompile(""), regexp.MustCompile("")
	flag.TextVar(rowNames, "rows", rowNames, "measure only the rows whose names match this `regexp`")
	flag.TextVar(peerNames, "peers", peerNames, "measure only the peers whose names match this `regexp`")
	flag.Parse()
	chosen := slices.DeleteFunc(slices.Clone(peers), func(p peer) bool { return !peerNames.MatchString(p.name) })
	var rows []row
	for name := range strings.SplitSeq(*suite, ",") {
		if suites[name] == nil {
			fmt.Fprintf(os.Stderr, "bench: there is no suite %q\n  hint: -help names them\n", name)
			os.Exit(2)
		}
		rows = append(rows, suites[name]...)
	}
	rows = slices.DeleteFunc(rows, func(w row) bool { return !rowNames.MatchString(w.name) || len(w.among(chosen)) == 0 })
	if len(rows) == 0 || *runs < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "bench: nothing to measure\n  hint: -list names the rows of a -suite, and -help the flags")
		os.Exit(2)
	}
	if *list {
		for _, w := range rows {
			fmt.Printf("%-20s %s\n", w.name, w.title)
		}
		return
	}
	rig.Enter()
	chosen = slices.DeleteFunc(chosen, func(p peer) bool {
		if !slices.ContainsFunc(rows, func(w row) bool { return w.takes(p) }) {
			return true
		}
		_, err := exec.LookPath(p.program)
		if err != nil {
			fmt.Printf("Leaving out %s: %s is not on PATH.\n", p.name, p.program)
		}
		return err != nil
	})
	method := describe(chosen)
	fmt.Println(method)

	var table []*comparison
	passed := true
	for _, w := range rows {
		c := compare(w, w.among(chosen))
		table = append(table, c)
		c.judge(table)
		c.print(os.Stdout)
		passed = passed && !slices.ContainsFunc(c.outcomes, func(o *outcome) bool { return o.failed })
		if err := writeReport(method, chosen, table); err != nil { // after each row, so that an interrupt loses little
			fmt.Fprintln(os.Stderr, "bench: cannot write the report:", err)
			os.Exit(1)
		}
	}
	if !passed {
		os.Exit(1)
	}
}
