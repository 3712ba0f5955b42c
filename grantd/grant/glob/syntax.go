package glob

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxLength is the most bytes that a pattern may have.
const MaxLength = 1024

const (
	anyDepth = "**"
	special  = `*?[]{}\`
)

// span is an inclusive range of characters.
type span struct{ lo, hi rune }

// term is one piece of a segment: a star, a choice of sequences, or else one character out of chars.
type term struct {
	star    bool
	choices [][]term
	chars   []span
}

// segment is the part of a pattern between two slashes.
type segment struct {
	text  string
	terms []term
}

var (
	slash    = []span{{'/', '/'}}
	notSlash = complement(slash)
)

// Check reports why pattern is malformed.
func Check(pattern string) error {
	_, err := parse(pattern)
	return err
}

// Escape returns the pattern that matches exactly path.
func Escape(path string) string {
	var b strings.Builder
	for _, r := range path {
		if strings.ContainsRune(special, r) {
			b.WriteByte('\\')
		}
		b.WriteRune(r)
	}
	return b.String()
}

// Literal returns the one path that pattern names, if it has no wildcard. A final "/**" makes no difference.
func Literal(pattern string) (path string, ok bool) {
	segments, err := parse(pattern)
	if err != nil {
		return "", false
	}
	var b strings.Builder
	for _, s := range segments {
		b.WriteByte('/')
		for _, t := range s.terms {
			if len(t.chars) != 1 || t.chars[0].lo != t.chars[0].hi {
				return "", false
			}
			b.WriteRune(t.chars[0].lo)
		}
	}
	return b.String()[1:], true
}

// parse returns the segments of a pattern, without a final "**": whatever matches covers all below it anyway.
func parse(pattern string) ([]segment, error) {
	if len(pattern) > MaxLength {
		return nil, fmt.Errorf("pattern %.40q… has %d bytes, and the limit is %d", pattern, len(pattern), MaxLength)
	}
	if !utf8.ValidString(pattern) || strings.ContainsRune(pattern, 0) {
		return nil, fmt.Errorf("pattern %q is not UTF-8 text", pattern)
	}
	texts := strings.Split(pattern, "/")
	for len(texts) > 1 && texts[len(texts)-1] == anyDepth {
		texts = texts[:len(texts)-1]
	}
	segments := make([]segment, len(texts))
	for i, text := range texts {
		terms, err := parseSegment(text)
		if err != nil {
			return nil, fmt.Errorf("pattern %q: %w", pattern, err)
		}
		segments[i] = segment{text, terms}
	}
	return segments, nil
}

func parseSegment(text string) ([]term, error) {
	switch text {
	case "", ".", "..":
		return nil, errors.New(`a segment cannot be empty, "." or ".."`)
	case anyDepth:
		return []term{{star: true}}, nil
	}
	p := parser{text}
	return p.sequence(false)
}

// parser holds what is left of a segment.
type parser struct{ rest string }

func (p *parser) take(prefix string) (ok bool) {
	p.rest, ok = strings.CutPrefix(p.rest, prefix)
	return ok
}

// sequence reads terms to the end of the segment or, inBraces, to the end of one choice.
func (p *parser) sequence(inBraces bool) ([]term, error) {
	var terms []term
	for p.rest != "" && (!inBraces || p.rest[0] != ',' && p.rest[0] != '}') {
		var t term
		var err error
		switch {
		case p.take(anyDepth):
			err = errors.New("** must be a whole segment, as in src/**/*.go")
		case p.take("*"):
			t.star = true
		case p.take("?"):
			t.chars = notSlash
		case p.take("["):
			t.chars, err = p.class()
		case p.take("{"):
			t.choices, err = p.choices()
		case p.take("}"):
			err = errors.New(`} closes nothing: write \} for the character`)
		default:
			var r rune
			r, err = p.char()
			t.chars = []span{{r, r}}
		}
		if err != nil {
			return nil, err
		}
		terms = append(terms, t)
	}
	return terms, nil
}

func (p *parser) choices() ([][]term, error) {
	var choices [][]term
	for {
		choice, err := p.sequence(true)
		if err != nil {
			return nil, err
		}
		choices = append(choices, choice)
		if p.take("}") {
			return choices, nil
		}
		if !p.take(",") {
			return nil, errors.New("{ is not closed within its segment: for choices with a slash, give several patterns")
		}
	}
}

func (p *parser) class() ([]span, error) {
	negated := p.take("!") || p.take("^")
	var listed []span
	for !p.take("]") {
		if p.rest == "" {
			return nil, errors.New(`[ is not closed within its segment: write \[ for the character`)
		}
		if strings.HasPrefix(p.rest, "[:") {
			return nil, errors.New("named classes are not supported: write a range, as in [a-z]")
		}
		lo, err := p.char()
		hi := lo
		if err == nil && !strings.HasPrefix(p.rest, "-]") && p.take("-") {
			hi, err = p.char()
		}
		if err != nil {
			return nil, err
		}
		if hi < lo {
			return nil, fmt.Errorf("the range from %q to %q runs backwards", lo, hi)
		}
		listed = append(listed, span{lo, hi})
	}
	if len(listed) == 0 {
		return nil, errors.New("[] lists no character")
	}
	if !negated {
		listed = complement(listed)
	}
	return complement(append(listed, slash...)), nil
}

func (p *parser) char() (rune, error) {
	escaped := p.take(`\`)
	r, size := utf8.DecodeRuneInString(p.rest)
	p.rest = p.rest[size:]
	switch {
	case size == 0:
		return 0, errors.New("a segment ends where a character should follow")
	case escaped && (unicode.IsLetter(r) || unicode.IsDigit(r)):
		// Most likely a Windows path, which as a deny pattern would silently match nothing.
		return 0, fmt.Errorf(`\%c escapes nothing: directories are separated by /`, r)
	}
	return r, nil
}

// complement returns, in order, the characters that are in none of spans.
func complement(spans []span) []span {
	var gaps []span
	next := rune(0)
	for _, s := range slices.SortedFunc(slices.Values(spans), func(a, b span) int { return cmp.Compare(a.lo, b.lo) }) {
		if s.lo > next {
			gaps = append(gaps, span{next, s.lo - 1})
		}
		next = max(next, s.hi+1)
	}
	if next <= unicode.MaxRune {
		gaps = append(gaps, span{next, unicode.MaxRune})
	}
	return gaps
}
