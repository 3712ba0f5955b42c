package grant

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

const (
	anyMethod = "*"
	anyPath   = "/**"
	// MaxRequestPath is the most bytes in the path of a request that is checked, and therefore recorded.
	MaxRequestPath = 2048

	// A glob covers all below what it matches, and a URL's pattern must not. So paths and patterns both get one of
	// these as a last segment, which no plain path can hold.
	endMark, slashMark = "#", "##"
)

var (
	// methods are those that a rule can name, so that a misspelt one is refused.
	methods = strings.Fields("GET HEAD POST PUT PATCH DELETE OPTIONS QUERY LIST PURGE PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT")

	escapes = regexp.MustCompile(`(%[0-9A-Fa-f]{2})+`)
	// needlessEscape finds an escaped letter, digit, dash, dot or underscore.
	needlessEscape = regexp.MustCompile(`(?i)%(2[de]|3[0-9]|[46][1-9a-f]|[57][0-9a]|5f)`)
	// placeholder finds {id}, which a glob takes for the text id.
	placeholder = regexp.MustCompile(`\{[^,{}]*\}`)
	// literalPath escapes what a request's path may hold as it is, and a pattern may not.
	literalPath = strings.NewReplacer("*", "%2A", "{", "%7B", "}", "%7D", "[", "%5B", "]", "%5D")
)

// endpoint is the part of a rule that names requests by method and path.
type endpoint struct {
	methods []string
	// path is the pattern as tokens hold it, and glob the same for paths as globPath gives them.
	path, glob string
}

// parseEndpoint reads a list of methods and a path's pattern. Its errors do not quote the methods, which may be a
// secret's value in the wrong place.
func parseEndpoint(list, path string) (endpoint, error) {
	e := endpoint{methods: union(nil, strings.Split(strings.ToUpper(list), ",")...)}
	unknown := func(method string) bool { return !slices.Contains(methods, method) }
	if list != anyMethod && slices.ContainsFunc(e.methods, unknown) {
		return e, errors.New("its methods must be * or a list such as GET,HEAD,POST, with no spaces and without CONNECT and TRACE")
	}
	switch {
	case !strings.HasPrefix(path, "/"):
		return e, errors.New("it needs a path: /** is every path, and / the root alone")
	case strings.ContainsAny(path, "?#"):
		return e, errors.New("a rule cannot name a query: end it before the ? or #, and it allows any query")
	case strings.ContainsAny(path, "[] ") || !isText(path):
		return e, errors.New("a path's wildcards are *, ** and {a,b}: write a bracket or a space as %5B, %5D or %20")
	case placeholder.MatchString(path):
		return e, errors.New("braces hold a choice, as in {a,b}: for any one segment, write *")
	}
	if _, plain := globPath(path); !plain {
		return e, fmt.Errorf("%s: name the directory above it, or /** for every path", reasons[AmbiguousPath])
	}
	segments := slices.CompactFunc(strings.Split(path, "/"), func(a, b string) bool { return a == "**" && b == a })
	e.path = strings.Join(segments, "/")
	e.glob = escapes.ReplaceAllStringFunc(withEndMarker(e.path), func(escaped string) string {
		text, _ := url.PathUnescape(escaped) // the expression finds only whole escapes
		return strings.ReplaceAll(glob.Escape(text), ",", `\,`)
	})
	if strings.HasSuffix(e.path, anyPath) {
		e.glob = strings.TrimSuffix(e.glob, endMark) + "{" + endMark + "," + slashMark + "}"
	}
	return e, glob.Check(e.glob)
}

// withEndMarker returns a URL's path without its first slash, and with the segment that says how it ends.
func withEndMarker(path string) string {
	if strings.HasSuffix(path, "/") {
		return path[1:] + slashMark
	}
	return path[1:] + "/" + endMark
}

// globPath returns a URL's escaped path as endpoints match it, and whether it is plain: one that all servers read alike.
func globPath(escaped string) (path string, plain bool) {
	segments := strings.Split(strings.TrimSuffix(escaped, "/"), "/")[1:]
	if needlessEscape.MatchString(escaped) || slices.ContainsFunc(segments, ambiguous) {
		return "", false
	}
	path, err := url.PathUnescape(withEndMarker(escaped))
	return path, err == nil
}

// ambiguous reports whether some server might take an escaped segment for several, for none or for the parent. Servers
// differ in whether they decode before they split, decode twice, fold Unicode, split at backslashes, trim spaces, and
// drop what follows a semicolon or a NUL.
func ambiguous(segment string) bool {
	text, err := url.PathUnescape(segment)
	if err != nil || !utf8.ValidString(text) {
		return true
	}
	text = norm.NFKC.String(text)
	return strings.ContainsAny(text, `/\;?#%`) || strings.ContainsFunc(text, unicode.IsControl) ||
		!strings.ContainsFunc(text, func(r rune) bool { return r != '.' && unicode.IsGraphic(r) && !unicode.IsSpace(r) })
}

func (e endpoint) hasMethod(method string) bool {
	return e.methods[0] == anyMethod || slices.Contains(e.methods, method)
}

// requestRule allows some of the requests to a host, or with a secret.
type requestRule struct {
	endpoint
	// text is the whole rule, as tokens hold it.
	text string
}

// requestRules are the rules that apply to one host or one secret.
type requestRules []requestRule

// forMethod returns the globs of the rules for a method, and their texts. A rule for every path comes alone, with no glob:
// nothing can bypass it, so unlike any glob it also allows paths that are not plain.
func (rules requestRules) forMethod(method string) (globs, texts []string) {
	for _, rule := range rules {
		switch {
		case !rule.hasMethod(method):
		case rule.path == anyPath:
			return nil, []string{rule.text}
		default:
			globs, texts = append(globs, rule.glob), append(texts, rule.text)
		}
	}
	return globs, texts
}

// check decides a request, whose path is escaped and begins with a slash.
func (rules requestRules) check(method, escaped string, yes, no Kind) Decision {
	globs, texts := rules.forMethod(method)
	path, plain := globPath(escaped)
	switch {
	case len(escaped) > MaxRequestPath:
		return refuse(LongPath, "")
	case len(texts) > len(globs):
		return Decision{true, Rule{yes, texts[0]}}
	case !plain:
		return refuse(AmbiguousPath, "")
	}
	set, err := glob.Compile(glob.Group{Patterns: globs})
	if err != nil {
		return refuse(no, "")
	}
	if i := slices.Index(globs, set.Pattern(set.Match(path), 0)); i >= 0 {
		return Decision{true, Rule{yes, texts[i]}}
	}
	return refuse(no, "")
}

// uncovered returns a request that e allows and none of the rules does. The method is empty if there is none.
func (rules requestRules) uncovered(e endpoint, budget *glob.Budget) (method, path string, err error) {
	for _, method := range e.methods {
		globs, texts := rules.forMethod(method)
		if len(texts) > len(globs) || slices.Contains(globs, e.glob) {
			continue
		}
		if e.path == anyPath {
			return method, anyPath, nil
		}
		set, err := glob.Compile(glob.Group{Patterns: []string{e.glob}}, glob.Group{Patterns: globs})
		if err != nil {
			return "", "", err
		}
		found, err := set.Find(&glob.Query{In: []int{0}, Out: []int{1}}, budget)
		if err != nil {
			return "", "", fmt.Errorf("%w: use fewer wildcards, or repeat the wider grant's own rules", err)
		}
		if found != "" {
			found = strings.TrimSuffix(strings.TrimSuffix("/"+found, slashMark), "/"+endMark)
			return method, (&url.URL{Path: found}).EscapedPath(), nil
		}
	}
	return "", "", nil
}
