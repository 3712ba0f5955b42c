package merge

import (
	"bytes"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sergi/go-diff/diffmatchpatch"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// diffTimeout ends the search for a short diff. A longer one can only add conflicts.
	diffTimeout = 2 * time.Second
	// firstLineRune is past the surrogates, which a string cannot hold. maxLines is how many distinct lines then fit.
	firstLineRune = 0xE000
	maxLines      = unicode.MaxRune - firstLineRune
)

// hunk replaces the base's lines from start up to end.
type hunk struct {
	start, end int
	lines      []rune
}

// lineTable gives each distinct line a rune, which is what the diff library compares.
type lineTable struct {
	runes map[string]rune
	lines []string
}

func (t *lineTable) encode(text []byte) (encoded []rune) {
	for line := range strings.Lines(string(text)) {
		r, known := t.runes[line]
		if !known {
			r = firstLineRune + rune(len(t.lines))
			t.runes[line], t.lines = r, append(t.lines, line)
		}
		encoded = append(encoded, r)
	}
	return encoded
}

func (t *lineTable) write(out *bytes.Buffer, encoded []rune) {
	for _, r := range encoded {
		out.WriteString(t.lines[r-firstLineRune])
	}
}

// isText goes by git's rule: binary data has a NUL near its start.
func isText(data []byte) bool { return bytes.IndexByte(data[:min(len(data), 8000)], 0) < 0 }

// mergeLines merges two versions of a text by line. Where both changed the same lines of base, or neighbouring ones, in
// different ways, merged has both between markers as git's, and conflicts says where. ok is false for too many lines.
func mergeLines(base, ours, theirs []byte, theirName string) (merged []byte, conflicts []api.Lines, ok bool) {
	table := &lineTable{runes: map[string]rune{}}
	old, mine, other := table.encode(base), table.encode(ours), table.encode(theirs)
	if len(table.lines) > maxLines {
		return nil, nil, false
	}
	sides := [2][]hunk{diff(old, mine), diff(old, other)}
	var out bytes.Buffer
	done, shift := 0, 0 // shift is how far our lines have moved from the base's
	for len(sides[0])+len(sides[1]) > 0 {
		start, end, group := takeTouching(&sides)
		table.write(&out, old[done:start])
		done = end
		a, b := patched(old, start, end, group[0]), patched(old, start, end, group[1])
		switch {
		case len(group[0]) == 0:
			table.write(&out, b)
		case len(group[1]) == 0 || slices.Equal(a, b):
			table.write(&out, a)
		default:
			first := start + shift + 1
			conflicts = append(conflicts, api.Lines{First: first, Last: first + max(len(a)-1, 0)})
			writeMarker(&out, "<<<<<<< ours")
			table.write(&out, a)
			writeMarker(&out, "=======")
			table.write(&out, b)
			writeMarker(&out, ">>>>>>> "+theirName)
		}
		shift += len(a) - (end - start)
	}
	table.write(&out, old[done:])
	return out.Bytes(), conflicts, true
}

func writeMarker(out *bytes.Buffer, marker string) {
	if out.Len() > 0 && !bytes.HasSuffix(out.Bytes(), []byte("\n")) {
		out.WriteByte('\n')
	}
	out.WriteString(marker + "\n")
}

// takeTouching takes from sides the first hunk, and all that overlap or touch it in turn. It returns the lines that they cover.
func takeTouching(sides *[2][]hunk) (start, end int, group [2][]hunk) {
	start = -1
	for _, hunks := range sides {
		if len(hunks) > 0 && (start < 0 || hunks[0].start < start) {
			start = hunks[0].start
		}
	}
	end = start
	for grown := true; grown; {
		grown = false
		for i, hunks := range sides {
			if len(hunks) > 0 && hunks[0].start <= end {
				end, grown = max(end, hunks[0].end), true
				group[i], sides[i] = append(group[i], hunks[0]), hunks[1:]
			}
		}
	}
	return start, end, group
}

// patched returns what hunks make of the base's lines from start up to end.
func patched(base []rune, start, end int, hunks []hunk) (lines []rune) {
	for _, h := range hunks {
		lines = append(append(lines, base[start:h.start]...), h.lines...)
		start = h.end
	}
	return append(lines, base[start:end]...)
}

// diff returns, in order, the hunks that turn base into changed.
func diff(base, changed []rune) (hunks []hunk) {
	differ := diffmatchpatch.New()
	differ.DiffTimeout = diffTimeout
	at := 0
	// The library may write to its arguments.
	for _, d := range differ.DiffMainRunes(slices.Clone(base), slices.Clone(changed), false) {
		n := utf8.RuneCountInString(d.Text)
		if d.Type != diffmatchpatch.DiffEqual && (len(hunks) == 0 || hunks[len(hunks)-1].end < at) {
			hunks = append(hunks, hunk{start: at, end: at})
		}
		switch last := len(hunks) - 1; d.Type {
		case diffmatchpatch.DiffEqual:
			at += n
		case diffmatchpatch.DiffDelete:
			at += n
			hunks[last].end = at
		case diffmatchpatch.DiffInsert:
			hunks[last].lines = append(hunks[last].lines, []rune(d.Text)...)
		}
	}
	limit := len(base)
	for i := len(hunks) - 1; i >= 0; i-- {
		hunks[i].slideDown(base[:limit])
		limit = hunks[i].start
	}
	return hunks
}

// slideDown moves a hunk that only inserts or only deletes as far down as repeated lines allow. The same change on both
// sides then lies in the same place, and is not made twice.
func (h *hunk) slideDown(base []rune) {
	for h.end < len(base) {
		switch next := base[h.end]; {
		case h.start == h.end && len(h.lines) > 0 && h.lines[0] == next:
			h.lines = append(h.lines[1:], next)
		case len(h.lines) != 0 || base[h.start] != next:
			return
		}
		h.start++
		h.end++
	}
}
