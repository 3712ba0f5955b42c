package report

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// shortID hex digits are 32 bits, which seldom collide among the runs that one person sees.
	shortID = 8
	// sampleWidth is about how many bytes of a line go to example names.
	sampleWidth = 60
)

// ShortID returns enough of an id to type it back.
func ShortID(id string) string { return Safe(id[:min(len(id), shortID)]) }

// Size returns a number of bytes as people read it: "1.5 MiB".
func Size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// Count returns n with its noun: "1 file", "2,354 files".
func Count(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

// Sample names the first few of paths, which is not empty, and counts the rest.
func Sample(paths []string) string {
	n, width := 1, len(paths[0])
	for n < len(paths) && width+len(paths[n]) <= sampleWidth {
		width += len(paths[n]) + len(", ")
		n++
	}
	text := Safe(strings.Join(paths[:n], ", "))
	if n < len(paths) {
		text += fmt.Sprintf(" and %s more", humanize.Comma(int64(len(paths)-n)))
	}
	return text
}

// Command returns a command line as a shell would take it, made safe.
func Command(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = word(arg)
	}
	return Safe(strings.Join(words, " "))
}

var plainWord = regexp.MustCompile(`^[\pL\pN_@%+=:,./-]+$`)

// word quotes an argument for a shell, if it has to be.
func word(arg string) string {
	if plainWord.MatchString(arg) {
		return arg
	}
	return "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
}

// Clip shortens text to width characters.
func Clip(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return text
}

// Because joins a reason and the flag that would change it.
func Because(reason, hint string) string {
	if hint == "" {
		return reason
	}
	return reason + "; allow with " + hint
}

// TimeLeft says how long it is until a deadline: "45s left", "1h30m left" or "expired".
func TimeLeft(deadline time.Time) string {
	left := time.Until(deadline)
	if left <= 0 {
		return "expired"
	}
	unit := time.Second
	if left > 2*time.Minute {
		unit = time.Minute
	}
	return grant.Duration(left.Round(unit)).String() + " left"
}
