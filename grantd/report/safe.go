// Package report turns what happened in a run into text for people.
package report

import (
	"io"
	"slices"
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

// NewSafeWriter returns a writer that passes content on to w as SafeContent would. Close flushes it.
func NewSafeWriter(w io.Writer) io.WriteCloser { return &safeWriter{w: w} }

type safeWriter struct {
	w io.Writer
	// rest is the start of a character, or of a CRLF, that the next write may complete.
	rest []byte
}

func (s *safeWriter) Write(p []byte) (int, error) {
	text := slices.Concat(s.rest, p)
	end := len(text)
	for i := max(end-utf8.UTFMax+1, 0); i < end; i++ {
		if !utf8.FullRune(text[i:]) || string(text[i:]) == "\r" {
			end = i
		}
	}
	s.rest = slices.Clone(text[end:])
	_, err := io.WriteString(s.w, SafeContent(string(text[:end])))
	return len(p), err
}

func (s *safeWriter) Close() error {
	_, err := io.WriteString(s.w, SafeContent(string(s.rest)))
	return err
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
