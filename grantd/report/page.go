package report

import (
	_ "embed" // for the template
	"html/template"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// The bounds that keep a page quick to open, however much its run did.
const (
	maxPageRows          = 500
	maxPageTimelineLines = 300
	maxPageDiffs         = 1 << 20
)

//go:embed page.html
var pageText string

// Page is the HTML report of a run.
type Page struct {
	Summary Summary
	Family  Family
	// Verified says whether the run's receipt verified, and Proof describes the result.
	Verified bool
	Proof    string
	// NoDiffs, if set, is why the page has no diffs.
	NoDiffs string

	diffs    []fileDiff
	diffSize int
	// leftOut counts the diffs that had no room.
	leftOut int
}

type fileDiff struct {
	Path, Outcome  string
	Added, Removed int
	Lines          []diffLine
}

type diffLine struct{ Class, Text string }

// Fit returns those of a run's changes that are worth fetching for the page: as many as it lists, but not captures.
func (p *Page) Fit(changes []diff.Difference) []diff.Difference {
	changes = slices.DeleteFunc(changes, func(d diff.Difference) bool { return d.Capture })
	p.leftOut = max(len(changes)-maxPageRows, 0)
	return changes[:len(changes)-p.leftOut]
}

// AddDiff adds a file's patch, if there is room for it.
func (p *Page) AddDiff(c diff.Comparison) {
	patch, outcome := Patch(c), receipt.Published
	if c.Held != "" {
		outcome = receipt.Held
	}
	if patch == "" {
		return
	}
	if p.diffSize+len(patch) > maxPageDiffs {
		p.leftOut++
		return
	}
	d, inHunk := fileDiff{Path: Safe(c.Path), Outcome: string(outcome)}, false
	for line := range strings.Lines(SafeContent(patch)) {
		class := ""
		switch {
		case strings.HasPrefix(line, "diff "):
			inHunk = false
			continue
		case strings.HasPrefix(line, "@@"):
			inHunk, class = true, "hunk"
		case !inHunk && (line[0] == '+' || line[0] == '-'):
			continue
		case !inHunk:
			class = "hunk"
		case line[0] == '+':
			class = "add"
			d.Added++
		case line[0] == '-':
			class = "del"
			d.Removed++
		}
		d.Lines = append(d.Lines, diffLine{class, strings.TrimRight(line, "\r\n")})
	}
	p.diffs, p.diffSize = append(p.diffs, d), p.diffSize+len(patch)
}

// list is the first rows of a table.
type list struct {
	Name        string
	Events      []receipt.Event
	Total, Rest int
}

func listOf(name string, events []receipt.Event) list {
	return list{name, events[:min(len(events), maxPageRows)], len(events), max(len(events)-maxPageRows, 0)}
}

// view is what the template shows.
type view struct {
	*Page
	ID, Status, StatusClass string
	Facts                   []fact
	Tree                    []branch
	Timeline                []timelineLine
	Files                   []list
	Refusals, Reach         list
	Cost, Budget            grant.Money
	Calls                   int
	Diffs                   []fileDiff
	LeftOut                 int
}

// Write writes the page, which loads nothing and runs nothing.
func (p *Page) Write(w io.Writer, now time.Time) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"safe": Safe, "size": Size, "count": Count, "short": ShortID, "comma": humanize.Comma,
		"subject": subject, "verb": verb, "details": details,
		"times":   func(e receipt.Event) int64 { return 1 + e.Repeats },
		"percent": func(part, whole grant.Money) float64 { return 100 * float64(part) / float64(max(whole, part, 1)) },
	}).Parse(pageText)
	if err != nil {
		return err
	}
	s := p.Summary
	v := view{
		Page: p, ID: ShortID(s.Run.ID), Status: Status(s.Run), StatusClass: statusClass(s.Run),
		Tree:     p.Family.tree(s.Run.ID, now),
		Facts:    slices.DeleteFunc(s.facts(), func(f fact) bool { return slices.Contains(inHeading, f.Name) }),
		Timeline: s.timeline(maxPageTimelineLines), Diffs: p.diffs, LeftOut: p.leftOut,
		Refusals: listOf("", s.Denied), Reach: listOf("", slices.Concat(s.Pushes, s.Fetches, s.Secrets, s.Hosts, s.Requests)),
	}
	v.Cost, v.Calls = s.spent()
	if g, ok := p.Family.Grants[s.Run.Grant]; ok {
		v.Budget = g.Claims.Budget
	}
	for _, section := range s.sections() {
		if len(section.events) > 0 && section.events[0].Kind != receipt.Refused {
			v.Files = append(v.Files, listOf(section.heading, section.events))
		}
	}
	return page.Execute(w, v)
}

// inHeading names the facts that the page's heading has.
var inHeading = []string{"status", "agent", "user", "workspace"}
