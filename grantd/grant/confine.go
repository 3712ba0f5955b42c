package grant

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// Under CGI a dash, an underscore and a dot in a header's name are the same, and PHP reads a dot or a space in a
// parameter's name as an underscore.
var (
	// routingHeader matches what a proxy would add to say where a request was going, and what changes the protocol.
	// Clients do without them, and a load balancer in front of grantd adds its own.
	routingHeader = regexp.MustCompile(`(?i)^(upgrade|forwarded|x.(http.)?host(.override)?|x.(forwarded|original|rewrite|override|envoy).+)$`)
	// overridingHeader and overridingParameter match what changes the meaning of a request, and so cannot just be removed.
	overridingHeader    = regexp.MustCompile(`(?i)^(destination|(x.)?(http.)?method(.override)?)$`)
	overridingParameter = regexp.MustCompile(`(?i)^ *([_. ]method|\$http(method|headers)|x.(http.)?method(.override)?)($|[\[\x00])`)
)

// Confine keeps a server from acting on another method, host or path than those that were checked. It removes the
// headers that a request can do without, and returns an error for the others. It is for requests that a rule allows by method
// and path.
func Confine(req *http.Request) error {
	maps.DeleteFunc(req.Header, func(name string, _ []string) bool { return routingHeader.MatchString(name) })
	req.Trailer = nil
	for name := range req.Header {
		if overridingHeader.MatchString(name) {
			return fmt.Errorf("its header %s could name another method or path", name)
		}
	}
	for parameter := range strings.FieldsFuncSeq(req.URL.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
		escaped, _, _ := strings.Cut(parameter, "=")
		name, _ := url.QueryUnescape(escaped)
		name = cmp.Or(name, escaped)
		if overridingParameter.MatchString(name) {
			return fmt.Errorf("its parameter %.40q could name another method", name)
		}
	}
	if req.ContentLength != 0 && (req.Method == http.MethodGet || req.Method == http.MethodHead) {
		return fmt.Errorf("a server could read the body of a %s as a second request", req.Method)
	}
	return nil
}
