package report

import (
	_ "embed" // for the template
	"html/template"
	"io"
	"slices"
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

var (
	//go:embed page.html
	pageText string
	//go:embed sections.html
	sections string
)

// Style is the style sheet that goes with Templates.
//
//go:embed style.css
var Style string

// Page is the HTML report of a run.
type Page struct {
	Summary Summary
	Family  Family
	// Verified says whether the run's receipt verified, and Proof describes the result.
	Verified bool
	Proof    string
	// NoDiffs, if set, is why the page has no diffs.
	NoDiffs string

	diffs    []FileDiff
	diffSize int
	// leftOut counts the diffs that had no room.
	leftOut int
}

// Fit returns those of a run's changes that are worth fetching for the page: as many as it lists, but not captures.
func (p *Page) Fit(changes []diff.Difference) []diff.Difference {
	changes = slices.DeleteFunc(changes, func(d diff.Difference) bool { return d.Capture })
	p.leftOut = max(len(changes)-maxPageRows, 0)
	return changes[:len(changes)-p.leftOut]
}

// AddDiff adds a file's patch, if there is room for it.
func (p *Page) AddDiff(c diff.Comparison) {
	switch d := DiffOf(c); {
	case d.Size == 0:
	case p.diffSize+d.Size > maxPageDiffs:
		p.leftOut++
	default:
		p.diffs, p.diffSize = append(p.diffs, d), p.diffSize+d.Size
	}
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

// View is a Page as the templates take it.
type View struct {
	*Page
	ID, Status, StatusClass string
	Facts                   []fact
	Tree                    []Branch
	Timeline                []timelineLine
	Files                   []list
	Refusals, Reach         list
	Cost, Spent, Budget     grant.Money
	Calls                   int
	Diffs                   []FileDiff
	LeftOut                 int
}

// Templates returns a new set of the templates in sections.html, to which a page adds its own.
func Templates() *template.Template {
	return template.Must(template.New("sections").Funcs(template.FuncMap{
		"safe": Safe, "size": Size, "count": Count, "short": ShortID, "comma": humanize.Comma,
		"subject": subject, "verb": verb, "details": details,
		"times":   func(e receipt.Event) int64 { return 1 + e.Repeats },
		"percent": func(part, whole grant.Money) float64 { return 100 * float64(part) / float64(max(whole, part, 1)) },
	}).Parse(sections))
}

// Write writes the page, which loads nothing and runs nothing.
func (p *Page) Write(w io.Writer, now time.Time) error {
	page, err := Templates().New("page").Funcs(template.FuncMap{"style": func() template.CSS { return template.CSS(Style) }}).Parse(pageText)
	if err != nil {
		return err
	}
	return page.Execute(w, p.View(now))
}

// View returns what the templates show of the page.
func (p *Page) View(now time.Time) View {
	s := p.Summary
	v := View{
		Page: p, ID: ShortID(s.Run.ID), Status: Status(s.Run), StatusClass: StatusClass(s.Run),
		Tree:     p.Family.Tree(s.Run.ID, now),
		Facts:    slices.DeleteFunc(s.facts(), func(f fact) bool { return slices.Contains(inHeading, f.Name) }),
		Timeline: s.timeline(maxPageTimelineLines), Diffs: p.diffs, LeftOut: p.leftOut,
		Refusals: listOf("", s.Denied), Reach: listOf("", slices.Concat(s.Pushes, s.Fetches, s.Secrets, s.Hosts, s.Requests)),
	}
	v.Cost, v.Calls = s.spent()
	if g, ok := p.Family.Grants[s.Run.Grant]; ok {
		v.Spent, v.Budget = g.Spent, g.Claims.Budget
	}
	for _, section := range s.sections() {
		if len(section.events) > 0 && section.events[0].Kind != receipt.Refused {
			v.Files = append(v.Files, listOf(section.heading, section.events))
		}
	}
	return v
}

// inHeading names the facts that the page's heading has.
var inHeading = []string{"status", "agent", "user", "workspace"}
