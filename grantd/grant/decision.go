package grant

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Kind is a sort of rule.
type Kind string

// The kinds of rule that allow.
const (
	AllowPattern Kind = "allow"
	OwnWrite     Kind = "own"
	WritePrefix  Kind = "write"
	OutputArea   Kind = "outputs"
	EgressRule   Kind = "egress"
	NetworkOpen  Kind = "network-open"
	SecretName   Kind = "secret"
	ModelName    Kind = "model"
	SourceAccess Kind = "source"
)

// The kinds of rule that refuse. CaptureArea allows a capture, and refuses anything else.
const (
	BadPath        Kind = "bad-path"
	ReservedName   Kind = "reserved"
	DenyPattern    Kind = "deny"
	HiddenHistory  Kind = "history"
	NotAllowed     Kind = "not-allowed"
	ReadOnlyMode   Kind = "read-only"
	ProtectPattern Kind = "protect"
	ProtectedDir   Kind = "protected-dir"
	NotWritable    Kind = "not-writable"
	CaptureArea    Kind = "capture"
	OtherCapture   Kind = "other-capture"
	WiderCapture   Kind = "wider-capture"
	NoOutputArea   Kind = "no-outputs"
	BadTarget      Kind = "bad-target"
	NoEgress       Kind = "no-egress"
	NoTunnel       Kind = "no-tunnel"
	NoRequest      Kind = "no-request"
	AmbiguousPath  Kind = "ambiguous-path"
	LongPath       Kind = "long-path"
	RequestsOnly   Kind = "requests-only"
	NoSecret       Kind = "no-secret"
	NoModel        Kind = "no-model"
	NoSource       Kind = "no-source"
	NotDirect      Kind = "not-direct"
)

// reasons describes each kind of rule; %s is its pattern.
var reasons = map[Kind]string{
	AllowPattern:   "it matches the allow pattern %s",
	OwnWrite:       "this run wrote it",
	WritePrefix:    "it is under the write prefix %s",
	OutputArea:     "it is in the output area %s",
	BadPath:        "it is not a clean path within the workspace",
	ReservedName:   "the name " + Reserved + " is reserved",
	DenyPattern:    "it matches the deny pattern %s",
	HiddenHistory:  "it is history that could reveal hidden files",
	NotAllowed:     "no allow pattern matches it",
	ReadOnlyMode:   "the grant is read-only",
	ProtectPattern: "it matches the protect pattern %s",
	ProtectedDir:   "a symlink cannot stand in for a directory in the protect pattern %s",
	NotWritable:    "it is under no write prefix and outside the output area",
	CaptureArea:    "only a run's capture writes there",
	OtherCapture:   "it is outside this run's capture",
	WiderCapture:   "it is in the capture of a run that could read more",
	NoOutputArea:   "the grant has no output area",
	EgressRule:     "it matches the egress rule %s",
	NetworkOpen:    "the grant's network is open",
	SecretName:     "the grant names the secret %s",
	ModelName:      "the grant names the model %s",
	SourceAccess:   "the grant has the source %s",
	BadTarget:      "its name is malformed",
	NoEgress:       "no egress rule matches it",
	NoTunnel:       "only certain requests may go to %s, and a tunnel would hide them",
	NoRequest:      "no egress rule matches its method and URL",
	AmbiguousPath:  `servers differ in how they read a path with a dot segment, //, \, ; or an escape such as %2F, %2E or %25`,
	LongPath:       "its path is longer than " + strconv.Itoa(MaxRequestPath) + " bytes",
	RequestsOnly:   "the grant names that secret only for other requests",
	NoSecret:       "the grant does not name that secret",
	NoModel:        "the grant does not name that model",
	NoSource:       "the grant lacks that access to the repository",
	NotDirect:      "only a grant in direct mode changes a repository",
}

// Rule is the part of a grant that decided a check.
type Rule struct {
	Kind Kind `json:"kind"`
	// Pattern is the pattern or prefix, for the kinds that have one.
	Pattern string `json:"pattern,omitempty"`
}

// String says why, as a clause about the path or other target.
func (r Rule) String() string {
	return strings.Replace(reasons[r.Kind], "%s", show(r.Pattern), 1)
}

// Decision is the outcome of a check.
type Decision struct {
	Allowed bool `json:"allowed"`
	Rule    Rule `json:"rule"`
}

func refuse(kind Kind, pattern string) Decision { return Decision{Rule: Rule{kind, pattern}} }

// Hint returns the flags, quoted for a shell, that would allow what d refused, or "" if adding flags would not.
func (d Decision) Hint(a Action, file string) string {
	switch {
	case d.Allowed:
	case d.Rule.Kind == NotAllowed:
		return "--read " + shellQuote(cmp.Or(suggested(file), "**"))
	case d.Rule.Kind == WiderCapture:
		return "--read " + shellQuote(suggested(d.Rule.Pattern))
	case d.Rule.Kind == HiddenHistory:
		return historyHint(file)
	case d.Rule.Kind == NotWritable:
		return "--write " + shellQuote(prefixFor(file))
	case d.Rule.Kind == ReadOnlyMode:
		return "--mode direct --write " + shellQuote(prefixFor(file))
	case d.Rule.Kind == NoEgress || d.Rule.Kind == NoTunnel:
		host, _ := ParseHost(file) // or the rule would be BadTarget
		if slices.Contains(webPorts, host.Port) {
			host.Port = 0
		}
		return "--egress " + shellQuote(host.String())
	case d.Rule.Kind == NoRequest:
		return "--egress " + shellQuote(narrowest(a, file))
	case d.Rule.Kind == NoSecret || d.Rule.Kind == RequestsOnly:
		return "--secret " + shellQuote(narrowest(a, file))
	case d.Rule.Kind == NoModel:
		return "--model " + shellQuote(file)
	case d.Rule.Kind == NotDirect:
		return "--mode direct"
	case d.Rule.Kind == NoSource:
		return "--source " + shellQuote(Source{file, accessFor[a]}.String())
	}
	return ""
}

// prefixFor returns the write prefix to suggest for a file: its directory, unless that is the whole workspace.
func prefixFor(file string) string {
	if file == "" {
		return Everything
	}
	if dir := path.Dir(file); dir != "." {
		return suggested(dir)
	}
	return suggested(file)
}

// Refusal describes a refused check: the message names the path and the cause, and the hint, if any, the way out.
func (c *Claims) Refusal(a Action, path string, d Decision) (message, hint string) {
	cause := fmt.Sprintf("under grant %s, %s", c.ShortID(), d.Rule)
	switch d.Rule.Kind {
	case NotAllowed:
		cause = c.only("reads", "", c.Allow)
	case NotWritable:
		var dirs []string
		for _, root := range c.writeRoots() {
			dirs = append(dirs, root+"/")
		}
		cause = c.only("writes", "under ", dirs)
	case ReadOnlyMode:
		cause = fmt.Sprintf("grant %s is read-only", c.ShortID())
	case NoEgress, NoRequest:
		cause = c.names("host", c.Egress)
	case NoSecret, RequestsOnly:
		cause = c.names("secret", c.Secrets)
	case NoModel:
		cause = c.names("model", c.Models)
	case NoSource:
		cause = c.names("source", SourceTexts(c.Sources))
	}
	if flags := d.Hint(a, path); flags != "" {
		hint = "mint with " + flags
		if c.MayAsk && d.Askable() {
			hint += ", or ask from inside the sandbox: grantfs ask " + flags
		}
	}
	return fmt.Sprintf("cannot %s %s: %s", a.Verb(), show(cmp.Or(path, Everything)), cause), hint
}

// Askable reports whether a live grant could gain what d's hint names. For the rest, it takes a new grant.
func (d Decision) Askable() bool {
	return slices.Contains([]Kind{NotAllowed, WiderCapture, NotWritable, NoEgress, NoTunnel, NoRequest}, d.Rule.Kind)
}

var verbs = map[Action]string{
	Symlink: "make the symlink", Connect: "connect to", UseSecret: "use the secret", CallModel: "call the model",
	Fetch: "fetch from", Push: "push to", CreateRepo: "create the repository",
	Request: "send", InjectSecret: "use the secret", RequestWithSecret: "use the secret",
}

// Verb returns the action as a verb, to go before its target.
func (a Action) Verb() string { return cmp.Or(verbs[a], string(a)) }

func (c *Claims) names(what string, items []string) string {
	if len(items) == 0 {
		return fmt.Sprintf("grant %s names no %s", c.ShortID(), what)
	}
	return fmt.Sprintf("grant %s names only %s", c.ShortID(), enumerate(items))
}

func (c *Claims) only(verb, preposition string, items []string) string {
	if len(items) == 0 {
		return fmt.Sprintf("grant %s %s nothing in the workspace", c.ShortID(), verb)
	}
	return fmt.Sprintf("grant %s %s only %s%s", c.ShortID(), verb, preposition, enumerate(items))
}

// enumerate returns "a, b and c", and cuts a long list short.
func enumerate(items []string) string {
	const most = 5
	var words []string
	for _, item := range items[:min(len(items), most)] {
		words = append(words, show(item))
	}
	if len(items) > most {
		words = append(words, fmt.Sprintf("%d more", len(items)-most))
	}
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " and " + words[last]
	}
	return strings.Join(words, "")
}

// show returns s for a message, quoted if it is empty or a terminal might act on it.
func show(s string) string {
	if s != "" && isText(s) {
		return s
	}
	return strconv.Quote(s)
}

var shellSafe = regexp.MustCompile(`^[A-Za-z0-9_./@%+=:,-]+$`)

func shellQuote(s string) string {
	switch {
	case shellSafe.MatchString(s):
		return s
	case isText(s):
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	quoted := strconv.Quote(s)
	return "$'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\'`) + "'"
}
