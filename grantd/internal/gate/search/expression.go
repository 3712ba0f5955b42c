package search

import (
	"bytes"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
)

// maxNeedles is how many searches for a string are still cheaper than one pass of the regexp package.
const maxNeedles = 32

// expression is a regular expression with a quick test that rules out most texts. It is not safe for concurrent use.
type expression struct {
	*regexp.Regexp
	// needles, unless there are none, are strings of which every match holds one.
	needles [][]byte
	// folded means that needles are in lower case, and that texts must be lowered too.
	folded  bool
	lowered []byte
}

// compilePattern returns nil for a search by name.
func compilePattern(req api.SearchRequest) (*expression, error) {
	if err := access.CheckCount(len(req.Pattern), api.MaxPatternSize, "bytes of pattern"); err != nil || req.Pattern == "" {
		return nil, err
	}
	e, text := new(expression), req.Pattern
	tree, err := syntax.Parse(text, syntax.Perl)
	if err == nil && req.IgnoreCase {
		text = "(?i)" + text
		tree, err = syntax.Parse(text, syntax.Perl)
	}
	if err == nil {
		e.Regexp, err = regexp.Compile(text)
	}
	if err != nil {
		return nil, &api.Error{
			Code:    api.CodeInvalid,
			Message: fmt.Sprintf("cannot search for %q: %v", req.Pattern, err),
			Hint:    `the syntax is RE2's; put \ before a character that stands for itself`,
		}
	}
	for _, needle := range e.required(tree) {
		e.needles = append(e.needles, bytes.Clone(e.fold([]byte(needle))))
	}
	return e, nil
}

// required returns strings of which every match of re holds one, or nil if it knows of none.
func (e *expression) required(re *syntax.Regexp) (needles []string) {
	switch re.Op { //nolint:exhaustive // the others promise nothing
	case syntax.OpLiteral:
		fold := re.Flags&syntax.FoldCase != 0
		e.folded = e.folded || fold
		// U+FFFD also matches a byte that is not UTF-8, and K and S have cases outside ASCII.
		for _, piece := range strings.FieldsFunc(string(re.Rune), func(r rune) bool {
			return r == utf8.RuneError || fold && (r >= utf8.RuneSelf || strings.ContainsRune("KkSs", r))
		}) {
			needles = rarer(needles, []string{piece})
		}
	case syntax.OpCapture, syntax.OpPlus:
		return e.required(re.Sub[0])
	case syntax.OpConcat:
		for _, sub := range re.Sub {
			needles = rarer(needles, e.required(sub))
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			more := e.required(sub)
			needles = append(needles, more...)
			if more == nil || len(needles) > maxNeedles {
				return nil
			}
		}
	}
	return needles
}

// rarer returns the set whose shortest string is longer.
func rarer(a, b []string) []string {
	shortest := func(set []string) int {
		return len(slices.MinFunc(set, func(x, y string) int { return len(x) - len(y) }))
	}
	if a == nil || b != nil && shortest(b) > shortest(a) {
		return b
	}
	return a
}

// fold returns text as needles are compared with it. The result is valid until the next call.
func (e *expression) fold(text []byte) []byte {
	if !e.folded {
		return text
	}
	e.lowered = append(e.lowered[:0], text...)
	lowered := e.lowered
	for i, c := range lowered {
		if c-'A' <= 'Z'-'A' {
			lowered[i] = c + 'a' - 'A'
		}
	}
	return lowered
}

// mayMatch reports false only if no part of text matches.
func (e *expression) mayMatch(text []byte) bool {
	if e.needles == nil {
		return true
	}
	text = e.fold(text)
	return slices.ContainsFunc(e.needles, func(needle []byte) bool { return bytes.Contains(text, needle) })
}
