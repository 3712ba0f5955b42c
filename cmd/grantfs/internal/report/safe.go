// Package report turns what happened in a run into text for people.
package report

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Safe returns untrusted text as one line that a terminal will show and not obey. Control characters, invisible
// formatting and bytes that are not UTF-8 become Go escapes such as \x1b. Applying it twice changes nothing more.
func Safe(text string) string { return escape(text, "") }

// SafeContent is Safe for the contents of a file: it keeps tabs and line ends, CRLF included.
func SafeContent(text string) string {
	lines := strings.Split(text, "\r\n")
	for i, line := range lines {
		lines[i] = escape(line, "\t\n")
	}
	return strings.Join(lines, "\r\n")
}

// Visible reports whether r may be sent to a terminal as it is. The two joiners are part of ordinary words and emoji.
func Visible(r rune) bool { return unicode.IsGraphic(r) || unicode.Is(unicode.Join_Control, r) }

func escape(text, keep string) string {
	var b strings.Builder
	b.Grow(len(text))
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		text = text[size:]
		if utf8.ValidString(char) && (Visible(r) || strings.ContainsRune(keep, r)) {
			b.WriteString(char)
			continue
		}
		quoted := strconv.QuoteToASCII(char)
		b.WriteString(quoted[1 : len(quoted)-1])
	}
	return b.String()
}
