package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// describe says how and on what the figures are taken.
func describe(peers []peer) string {
	find := func(pattern string, command ...string) string {
		out, _ := exec.Command(command[0], command[1:]...).CombinedOutput() // a failure leaves nothing to find
		if match := regexp.MustCompile(pattern).FindSubmatch(out); match != nil {
			return string(match[1])
		}
		return "(unknown)"
	}
	const version = `(\d+\.\d+(\.\d+)?)`
	programs := []string{"Linux " + find(version, "uname", "-r"), "Go " + strings.TrimPrefix(runtime.Version(), "go")}
	for _, p := range peers {
		if p.keeps == localFiles || p.ours {
			continue
		}
		if program := p.program + " " + find(version, p.program, "--version"); !slices.Contains(programs, program) {
			programs = append(programs, program)
		}
	}
	return fmt.Sprintf("Medians of %d runs, with %d ms added to each S3 request, on %d cores (%s).\n%s.",
		*runs, delay.Milliseconds(), runtime.NumCPU(), find(`Model name:\s*(.*)`, "env", "LC_ALL=C", "lscpu"), strings.Join(programs, ", "))
}

// print shows all that was measured of a row.
func (c *comparison) print(out io.Writer) {
	fmt.Fprintf(out, "\n%s: %s\n", c.name, c.title)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	line := func(cells ...string) { fmt.Fprintln(table, strings.Join(cells, "\t")+"\t") }
	header := append([]string{"peer", "seconds", "range", "ratio", "mounting", strings.Join(classes[:], " / "), "file GETs", "MiB moved", "peak MiB"}, parties[:]...)
	header[len(header)-len(parties)] = "CPU: " + parties[0]
	line(header...)
	for _, o := range c.outcomes {
		cells := make([]string, len(header))
		cells[0], cells[1] = o.peer.name, "failed"
		if !o.failed {
			cells[1], cells[3] = o.time(), c.ratio(o)
		}
		if !o.failed && !o.over() {
			times := sorted(o, func(s sample) float64 { return s.elapsed.Seconds() })
			cells[2] = digits(times[0]) + "–" + digits(times[len(times)-1])
			copy(cells[4:], []string{
				digits(median(o, func(s sample) float64 { return s.mounting.Seconds() })),
				o.bill(), digits(o.gets()), digits(o.moved()), o.peaks(),
			})
			for i := range parties {
				cells[len(header)-len(parties)+i] = fmt.Sprintf("%.2f", median(o, func(s sample) float64 { return s.usage.cpu[i].Seconds() }))
			}
		}
		line(cells...)
	}
	table.Flush()
	for _, v := range c.verdicts {
		fmt.Fprintf(out, "  %-7s %s: %s; measured %s\n", metOrMissed[v.met], v.peer, v.goal, v.figure)
	}
}

var metOrMissed = map[bool]string{true: "met", false: "MISSED"}

// digits shows a count in full, and a measurement to three significant digits.
func digits[N number](n N) string {
	value := float64(n)
	if value == math.Trunc(value) || value >= 100 {
		return humanize.Comma(int64(math.Round(value)))
	}
	if value < 0.001 {
		return "< 0.001"
	}
	return strconv.FormatFloat(value, 'f', min(2-int(math.Floor(math.Log10(value))), 4), 64)
}

func (o *outcome) time() string {
	switch {
	case o.over():
		return "> " + digits(o.seconds())
	case o.stopped > 0:
		return fmt.Sprintf("%s [%d of %d stopped]", digits(o.seconds()), o.stopped, o.tries())
	case len(o.samples) < *runs:
		return digits(o.seconds()) + "†"
	}
	return digits(o.seconds())
}

// ratio is how many times as long as the row's first peer another took.
func (c *comparison) ratio(o *outcome) string {
	return o.timesAsLongAs(c.ours())
}

func (o *outcome) timesAsLongAs(ours *outcome) string {
	if ours == nil || ours == o {
		return ""
	}
	ratio := digits(o.seconds()/ours.seconds()) + "×"
	if o.over() {
		return "> " + ratio
	}
	return ratio
}

func (o *outcome) peaks() string {
	var peaks []string
	for i := range o.samples[0].memory {
		if peak := o.memory(i); peak > 0 {
			peaks = append(peaks, digits(peak))
		} else if o.peer.ours {
			peaks = append(peaks, "–")
		}
	}
	return cmp.Or(strings.Join(peaks, " + "), "–")
}

// writeReport writes the files of -report.
func writeReport(method string, peers []peer, table []*comparison) error {
	if *report == "" {
		return nil
	}
	var text strings.Builder
	line := func(cells ...string) { fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | ")) }
	head := func(caption string, cells ...string) {
		fmt.Fprintf(&text, "\n%s\n\n", caption)
		line(cells...)
		fmt.Fprintln(&text, strings.Repeat("|---", len(cells))+"|")
	}
	byPeer := func(caption string, cell func(*comparison, *outcome) string) {
		names := []string{"Work"}
		for _, p := range peers {
			names = append(names, p.name)
		}
		head(caption, names...)
		for _, c := range table {
			cells := make([]string, len(names))
			cells[0] = c.title
			for _, o := range c.outcomes {
				if i := slices.Index(names, o.peer.name); i > 0 && o.failed {
					cells[i] = "failed"
				} else if i > 0 {
					cells[i] = cell(c, o)
				}
			}
			line(cells...)
		}
	}

	fmt.Fprintln(&text, method)
	byPeer("Seconds, and in brackets the multiple of the time in bold. † marks a single run.", func(c *comparison, o *outcome) string {
		if ratio := c.ratio(o); ratio != "" {
			return o.time() + " (" + ratio + ")"
		} else if o == c.ours() {
			return "**" + o.time() + "**"
		}
		return o.time()
	})
	byStoringPeer := func(caption string, cell func(*outcome) string) {
		byPeer(caption, func(_ *comparison, o *outcome) string {
			if o.over() || o.peer.keeps == localFiles {
				return ""
			}
			return cell(o)
		})
	}
	byStoringPeer("S3 requests, as they are billed: PUT, COPY, POST and LIST / GET and HEAD / free.", (*outcome).bill)
	byStoringPeer("Peak MiB, which for grantfs is its own process + grantd.", (*outcome).peaks)
	if slices.ContainsFunc(table, func(c *comparison) bool { return c.verdicts != nil }) {
		head("Targets.", "Work", "Peer", "Target", "Measured", "Verdict")
	}
	for _, c := range table {
		title := c.title
		for _, v := range c.verdicts {
			line(title, v.peer, v.goal, v.figure, metOrMissed[v.met])
			title = ""
		}
	}
	name := filepath.Join(*report, *suite)
	return errors.Join(os.MkdirAll(*report, 0o755),
		os.WriteFile(name+".md", []byte(text.String()), 0o644), os.WriteFile(name+".svg", []byte(chart(peers, table)), 0o644))
}
