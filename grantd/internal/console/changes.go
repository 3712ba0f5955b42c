package console

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"html/template"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/report"
)

// These keep a page of changes quick, however much has changed. A file's own page has the larger limits.
const (
	changesPerPage = 50
	maxListedSize  = 256 << 10
	maxListedLines = 300
	maxFileLines   = 50_000
)

// changes is one page of what a run or a fork has changed.
type changes struct {
	Rows   []change
	Paging paging
	// Filter is the text that the paths have to contain, and Whole the address of the view without it.
	Filter string
	Whole  template.URL
	// View and Subject are the name and the query of the view, for the filter's form.
	View    string
	Subject url.Values
	// These count the changes on all pages.
	Held, HeldCaptures, InFork, Published, Conflicts int
	// Seen stands for all that waits, so that a decision can be refused if that is no longer what was shown.
	Seen string
}

// change is a row of changes.
type change struct {
	diff.Difference
	// ID changes with the file, which takes a tick off it.
	ID    string
	Patch *patch
	// Own is the address of the file's own page, if the row shows only a part.
	Own template.URL
}

// patch is as much of a file's diff as a page shows. It is shared, and never changed.
type patch struct {
	report.FileDiff
	Cut bool
}

type patchKey struct {
	change string
	whole  bool
}

// fingerprint differs for any two changes that a reviewer would tell apart.
func fingerprint(d diff.Difference) string {
	side := func(e *api.Entry) string {
		if e == nil {
			return "none"
		}
		return fmt.Sprintf("%q %o %q", e.Version, e.Mode, e.Target)
	}
	return digest(fmt.Sprintf("%q %s %s %t", d.Path, side(d.Before), side(d.After), d.Held != ""))
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// seen returns one digest of the differences that wait for a decision.
func seen(all []diff.Difference) string {
	var prints strings.Builder
	for _, d := range all {
		if d.Held != "" {
			prints.WriteString(fingerprint(d))
		}
	}
	return digest(prints.String())
}

// rank puts first what most needs a look: conflicts, then what waits, and git's own files last.
func rank(d diff.Difference) int {
	switch {
	case d.Conflict:
		return 0
	case strings.Contains("/"+d.Path, "/.git/"):
		return 3
	case d.Held != "":
		return 1
	}
	return 2
}

// listChanges returns the page that the form asks for, without its patches. Captures are counted, and not listed.
func (v *visit) listChanges(all []diff.Difference) changes {
	file := v.form.Get("file")
	c := changes{Filter: v.form.Get("filter"), Seen: seen(all), View: v.viewName(), Subject: maps.Clone(v.form)}
	c.Subject.Del("filter")
	c.Subject.Del("from")
	if file != "" {
		c.Whole = v.linkWith("file", "")
	}
	var listed []diff.Difference
	for _, d := range all {
		switch {
		case d.Capture && d.Held != "" && !d.InFork:
			c.HeldCaptures++
		case d.Capture:
		case d.InFork:
			c.InFork++
		case d.Held != "":
			c.Held++
		default:
			c.Published++
		}
		if d.Conflict {
			c.Conflicts++
		}
		if d.Path == file || file == "" && !d.Capture && strings.Contains(d.Path, c.Filter) {
			listed = append(listed, d)
		}
	}
	slices.SortStableFunc(listed, func(a, b diff.Difference) int { return cmp.Compare(rank(a), rank(b)) })
	listed, c.Paging = pageOf(v, listed, changesPerPage)
	for _, d := range listed {
		c.Rows = append(c.Rows, change{Difference: d, ID: fingerprint(d)})
	}
	return c
}

// addPatches fetches the content of the rows that the reader did not show last time.
func (v *visit) addPatches(r *reader, rows []change) error {
	whole := v.form.Get("file") != ""
	maxSize, maxLines := int64(maxListedSize), maxListedLines
	if whole {
		maxSize, maxLines = diff.MaxCompared, maxFileLines
	}
	key := func(d diff.Difference) patchKey { return patchKey{fmt.Sprint(fingerprint(d), d.Conflict), whole} }
	earlier, patches := cmp.Or(r.patches.Load(), &map[patchKey]*patch{}), map[patchKey]*patch{}
	var missing []diff.Difference
	for _, row := range rows {
		if p, ok := (*earlier)[key(row.Difference)]; ok {
			patches[key(row.Difference)] = p
		} else {
			missing = append(missing, row.Difference)
		}
	}
	err := diff.CompareUpTo(v.ctx, r, missing, maxSize, func(c diff.Comparison) error {
		p := &patch{FileDiff: report.DiffOf(c)}
		p.Cut = c.TooLarge || len(p.Lines) > maxLines
		p.Lines = slices.Clone(p.Lines[:min(len(p.Lines), maxLines)])
		patches[key(c.Difference)] = p
		return nil
	})
	if err != nil {
		return err
	}
	r.patches.Store(&patches)
	for i, row := range rows {
		rows[i].Patch = patches[key(row.Difference)]
		if rows[i].Patch.Cut && !whole {
			rows[i].Own = v.linkWith("file", row.Path)
		}
	}
	return nil
}
