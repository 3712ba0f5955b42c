package grant

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

// People type patterns in a stricter syntax than tokens hold: what is more likely a typo than a name needs a backslash.
// A deny pattern that is taken in a way that nobody meant hides nothing, and nothing shows it.

// nonPathPrefixes are the ways to begin a value that do not lead to a path in the workspace.
var nonPathPrefixes = []struct {
	start *regexp.Regexp
	cause string
}{
	{regexp.MustCompile(`^(~|\$[A-Z_]+|%[A-Z_]+%|[A-Za-z]:)(/|$)|^\$[{(]`), "is a path on your machine: write the path from the workspace's root"},
	{regexp.MustCompile("^['\"`‘’“”„]"), "starts with a quote that would be part of the name: remove it"},
	{regexp.MustCompile(`^-`), "starts with a dash, like a flag after a missing value or a list's item with no space after its dash"},
	{regexp.MustCompile(`^\^|\$$`), "looks like a regular expression: write a glob, such as *.pem"},
}

var (
	// deepAbsolute finds a leading slash that changes nothing unless it was meant as the root of a machine.
	deepAbsolute = regexp.MustCompile(`^/+[^/*]+/+.*[^/*]`)
	// bracketed finds a segment such as [id] or [...slug].tsx, which a glob takes for one character.
	bracketed = regexp.MustCompile(`^\[+[._]*\pL[\pL\d_]*\pL[\pL\d_]*\]+(\.[a-z]+)*$`)
)

// char is one character of a pattern.
type char struct {
	value rune
	// escaped says that a backslash came before it.
	escaped bool
	// inClass and inBraces say that it is between [] or {}.
	inClass, inBraces bool
}

func (c char) String() string {
	if c.escaped {
		return `\` + string(c.value)
	}
	return string(c.value)
}

// separates reports whether people use c between the items of a list, or cannot see it.
func (c char) separates() bool {
	if c.value == ',' {
		return c.inClass || !c.inBraces
	}
	invisible := unicode.In(c.value, unicode.Cc, unicode.Cf) && !unicode.Is(unicode.Join_Control, c.value)
	return c.value == ';' || c.value == '|' || unicode.IsSpace(c.value) || invisible
}

// scan splits text that is valid UTF-8 into characters. It leaves the checking of syntax to glob.
func scan(text string) (chars []char) {
	var next char
	depth := 0
	for i, r := range text {
		if r == '\\' && !next.escaped && i+1 < len(text) {
			next.escaped = true
			continue
		}
		next.value = r
		chars = append(chars, next)
		switch {
		case next.escaped:
		case r == ']' || r == '/':
			next.inClass = false
		case next.inClass:
		case r == '[':
			next.inClass = true
		case r == '{':
			depth++
		case r == '}':
			depth = max(depth-1, 0)
		}
		next.escaped, next.inBraces = false, depth > 0
	}
	return chars
}

// respell returns text with each character replaced by what spell returns for it.
func respell(text string, spell func(char) string) string {
	var b strings.Builder
	for _, c := range scan(text) {
		b.WriteString(spell(c))
	}
	return b.String()
}

func escapeSeparator(c char) string {
	c.escaped = c.escaped || c.separates()
	return c.String()
}

// tokenForm drops the backslashes that only people need, so that a name has one spelling in tokens.
func tokenForm(typed string) string {
	return respell(typed, func(c char) string {
		c.escaped = c.escaped && !c.separates()
		return c.String()
	})
}

// checkTyped refuses a pattern or a prefix that would not do what it seems to.
func checkTyped(typed string) error {
	if !utf8.ValidString(typed) || strings.ContainsRune(typed, 0) {
		return fmt.Errorf("%.100q is not UTF-8 text", typed)
	}
	chars := scan(typed)
	if i := slices.IndexFunc(chars, func(c char) bool { return c.separates() && !c.escaped }); i >= 0 {
		return separatorError(typed, chars[i].value)
	}
	if slices.ContainsFunc(chars, func(c char) bool { return c.escaped && (c.value == '.' || c.value == '_') }) {
		return fmt.Errorf("%.100q looks like a Windows path or a regular expression: write a glob with / between directories, such as config/*.pem", typed)
	}
	if cause := nonPathPrefix(typed); cause != "" {
		return fmt.Errorf("%.100q %s; for a file of that very name, write %s", typed, cause, shellQuote("./"+typed))
	}
	if deepAbsolute.MatchString(typed) && !strings.HasPrefix(typed, "/workspace/") {
		return fmt.Errorf("%.100q looks like a path on your machine: write the path from the workspace's root, as in %s; if that is where it starts, write %s",
			typed, shellQuote(lastSegment(typed)), shellQuote("."+typed))
	}
	return nil
}

func lastSegment(path string) string {
	path = strings.TrimRight(path, "/*")
	return path[strings.LastIndexByte(path, '/')+1:]
}

func nonPathPrefix(typed string) (cause string) {
	for _, f := range nonPathPrefixes {
		if !strings.HasPrefix(typed, "./") && f.start.MatchString(typed) {
			return f.cause
		}
	}
	return ""
}

// checkBrackets refuses a typed pattern in which brackets seem to be part of a name.
func checkBrackets(pattern string) error {
	for segment := range strings.SplitSeq(pattern, "/") {
		if bracketed.MatchString(segment) {
			return fmt.Errorf("in %.100q the brackets match one character: for a file of that name, write %s; for a choice, write {a,b}",
				pattern, shellQuote(strings.Replace(pattern, segment, glob.Escape(segment), 1)))
		}
	}
	return nil
}

// listError is a value that holds a separator. items are the values that were most likely meant.
type listError struct {
	typed     string
	separator rune
	items     []string
	// flag is the flag or the key of a policy that was given the value.
	flag string
}

func separatorError(typed string, separator rune) error {
	list := typed
	if strings.HasPrefix(list, "[") && strings.HasSuffix(list, "]") {
		list = list[1 : len(list)-1]
	}
	e := &listError{typed: typed, separator: separator}
	const cut = "\x00" // no pattern holds a NUL
	for item := range strings.SplitSeq(respell(list, func(c char) string {
		switch {
		case c.escaped || !c.separates():
			return c.String()
		case c.inClass:
			return ""
		case c.inBraces && (c.value == ';' || c.value == '|'):
			return ","
		case c.inBraces:
			return ""
		}
		return cut
	}), cut) {
		item = strings.Trim(item, `'"`)
		if item != "" && item != "-" {
			e.items = append(e.items, item)
		}
	}
	return e
}

func (e *listError) Error() string {
	name := cmp.Or(map[rune]string{',': "a comma", ' ': "a space"}[e.separator], strconv.QuoteRune(e.separator))
	var flags, quoted []string
	for _, item := range e.items {
		flags, quoted = append(flags, e.flag+" "+shellQuote(item)), append(quoted, strconv.Quote(item))
	}
	meant := "[" + strings.Join(quoted, ", ") + "]"
	switch {
	case len(e.items) == 0:
		meant = "a path"
	case len(e.items) == 1:
		meant = shellQuote(e.items[0])
	case strings.HasPrefix(e.flag, "--"):
		meant = strings.Join(flags, " ") + " (in a file, " + meant + ")"
	}
	return fmt.Sprintf("%.100q is one value with %s in it: write %s, or for a file of that very name %s",
		e.typed, name, meant, shellQuote(respell(e.typed, escapeSeparator)))
}

// flagError says which flag, or key of a policy, was given the value that err refuses.
func flagError(flag string, err error) error {
	if list, ok := errors.AsType[*listError](err); ok {
		list.flag = flag
	}
	return fmt.Errorf("%s: %w", flag, err)
}

// TypedPattern returns what to put in a Scope for a pattern as tokens hold it.
func TypedPattern(pattern string) string {
	segments := strings.Split(pattern, "/")
	for i, segment := range segments {
		segment = respell(segment, func(c char) string {
			if c.escaped && (c.value == '.' || c.value == '_') {
				return string(c.value)
			}
			return escapeSeparator(c)
		})
		if bracketed.MatchString(segment) || segment != segments[i] && strings.Trim(segment, ".") == "" {
			segment = "{" + segment + "}"
		}
		segments[i] = segment
	}
	return "./" + strings.Join(segments, "/")
}

// TypedPath returns what to put in a Scope, as a pattern or a prefix, for exactly that path. "" is the whole workspace.
func TypedPath(path string) string { return TypedPattern(glob.Escape(path)) }

// PathFlag returns, for a shell, a flag that is like --deny in its syntax, with exactly that path.
func PathFlag(flag, path string) string { return flag + " " + shellQuote(TypedPath(path)) }

// suggested is TypedPath for people to read: it has no ./ where --read and --write need none.
func suggested(path string) string {
	typed := strings.TrimPrefix(TypedPath(path), "./")
	switch {
	case nonPathPrefix(typed) != "":
		return "./" + typed
	case strings.HasPrefix(typed, "!"):
		return `\` + typed
	}
	return typed
}
