package wire

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// maxNesting is how deep a request may be, outside schemas and arguments.
	maxNesting = 32
	// maxUnknown is how many unknown members are named, and maxName how much of each.
	maxUnknown, maxName = 16, 48
)

// Rules are an operator's changes to what is refused.
type Rules struct {
	// Tools are those that the provider may run, with the price of one use.
	Tools map[string]grant.Money
	// Allow and Refuse name members, at any depth. Refuse also names types.
	Allow  []string
	Refuse []string
}

func has(names []string, key string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return fold(name) == key })
}

// Findings are what bears on a request's cost and its record.
type Findings struct {
	Size
	LongCache bool
	// Compacts means that the provider may first summarise the input, and so read it twice.
	Compacts bool
	// Tools are those that the provider is asked to run.
	Tools []string
	// Unknown names members that were passed on without being understood.
	Unknown []string
}

// Screen refuses a request that would make the provider fetch or run something, reach the payer's stored data or charge
// another price. It passes whatever else it does not know.
func (r *Request) Screen(rules Rules, seen Seen) (Findings, error) {
	s := &screener{request: r, rules: rules, sizer: newSizer(r, seen)}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(r.body)), func(name string) bool { return name == r.conversation })
	if r.body[r.conversation] != nil {
		names = append(names, r.conversation) // last, so that the previous turn's request is a prefix of this one
	}
	for _, name := range names {
		s.in = jsontext.NewDecoder(bytes.NewBuffer(r.body[name]))
		s.inConversation = name == r.conversation
		if s.inConversation {
			s.sizer.beginConversation()
		}
		var body item
		if err := s.member(&body, name, 0); err != nil {
			return Findings{}, err
		}
		if body.address != "" {
			return Findings{}, fmt.Errorf("%s: %s", body.address, fetches)
		}
	}
	s.found.Size = s.sizer.finish()
	return s.found, nil
}

// screener reads a request once, without building it in memory.
type screener struct {
	request        *Request
	rules          Rules
	sizer          *sizer
	found          Findings
	in             *jsontext.Decoder
	inConversation bool
}

// item is what has been read of an object. Some of its members can be judged only at its end, once its type is known.
type item struct {
	// key is the folded name under which the object, or its array, stands.
	key string
	// These are the values of its members "type", "id", "media_type" and "execution".
	kind, id, mediaType, execution string
	// kindName is how its member "type" is spelt.
	kindName string
	// data is the value of its member "data", still quoted.
	data value
	// address is a member that holds an address, and stranger one that would be a provider's tool in a list of tools.
	address, stranger string

	named, described, hasRole, hasReasoning bool
}

func (s *screener) member(of *item, name string, depth int) (err error) {
	key := fold(name)
	switch {
	case has(s.rules.Refuse, key):
		err = errRefusedByOperator
	case isData(of.key, key):
		err = s.data(name)
	case has(s.rules.Allow, key):
		err = s.data(name)
		s.sizer.opaque = s.sizer.opaque || s.inConversation
	default:
		err = s.checkName(of, name, key)
		if err == nil {
			err = s.sizer.member(name, func() error { return s.value(of, name, key, depth) })
		}
	}
	if err != nil {
		return fmt.Errorf("%.60s: %w", name, err)
	}
	of.named = of.named || key == "name"
	of.hasRole = of.hasRole || key == "role"
	of.described = of.described || describingMembers[key]
	return nil
}

var errRefusedByOperator = errors.New("grantd's configuration refuses it")

func (s *screener) data(name string) error {
	v, err := s.in.ReadValue()
	s.sizer.data(name, v)
	return err
}

func (s *screener) checkName(of *item, name, key string) error {
	if tool := providerTool(key); tool != "" { // even a null switches one on
		return s.useTool(tool)
	}
	switch reason := refusedMembers[key]; {
	case s.in.PeekKind() == 'n':
		return nil
	case reason != "":
		return errors.New(reason)
	case storedMember.MatchString(key):
		return errors.New(stored)
	case key == "tools" || key == "functions" || key == "functiondeclarations":
	case of.stranger == "" && key != "computeruse":
		of.stranger = name
	}
	known := knownMembers[key] || textMembers[key] || reasoningMembers[key]
	if name = fmt.Sprintf("%.*s", maxName, name); !known && len(s.found.Unknown) < maxUnknown && !slices.Contains(s.found.Unknown, name) {
		s.found.Unknown = append(s.found.Unknown, name)
	}
	return nil
}

func (s *screener) useTool(name string) error {
	if _, allowed := s.rules.Tools[name]; !allowed {
		return fmt.Errorf("the provider would run the tool %.60s, which grantd's configuration does not allow", name)
	}
	if !slices.Contains(s.found.Tools, name) {
		s.found.Tools = append(s.found.Tools, name)
	}
	return nil
}

// value reads the value of a member of an object, or one element of that value.
func (s *screener) value(of *item, name, key string, depth int) error {
	if depth > maxNesting {
		return errors.New("it is nested too deeply")
	}
	switch s.in.PeekKind() {
	case '{':
		return s.object(key, depth+1)
	case '[':
		_, err := s.in.ReadToken()
		for i := 0; err == nil && s.in.PeekKind() != ']'; i++ {
			if err := s.value(of, name, key, depth+1); err != nil {
				return fmt.Errorf("item %d: %w", i, err)
			}
			if depth == 0 && s.inConversation {
				s.sizer.endItem()
			}
		}
		_, end := s.in.ReadToken()
		return errors.Join(err, end)
	}
	v, err := s.in.ReadValue()
	if err != nil || v.Kind() == 'n' {
		return err
	}
	return s.scalar(of, name, key, v)
}

func (s *screener) object(key string, depth int) error {
	it := item{key: key}
	_, err := s.in.ReadToken()
	for err == nil && s.in.PeekKind() != '}' {
		var name jsontext.Token
		name, err = s.in.ReadToken()
		if err == nil {
			err = s.member(&it, name.String(), depth)
		}
	}
	if err != nil {
		return err
	}
	if _, err := s.in.ReadToken(); err != nil {
		return err
	}
	return s.checkItem(it)
}

// start returns the beginning of a scalar's text, which is all that the rules need of it.
func start(v value) string {
	const enough = 256
	if v.Kind() != '"' {
		return string(v)
	}
	if len(v) > enough {
		v = append(v[:enough:enough], '"')
	}
	text, _ := jsontext.AppendUnquote(nil, v) // an escape that was cut in two is lost
	return string(text)
}

func (s *screener) scalar(of *item, name, key string, v value) error {
	text := start(v)
	if allowed, limited := limitedValues[[2]string{of.key, key}]; limited && !allowed[fold(text)] {
		return fmt.Errorf("%.60s: %s", v, unpriced)
	}
	isAddress := addressMember.MatchString(key) || key == "filedata" && strings.Contains(text, ":") ||
		s.inConversation && !textMembers[key] && address.MatchString(text)
	switch {
	case v.Kind() != '"':
	case key == "filedata" && !isAddress, isAddress && strings.HasPrefix(text, "data:"):
		s.sizer.media(strings.TrimPrefix(text, "data:"), v)
		return nil
	case isAddress:
		of.address = name
	case reasoningMembers[key] && text != "":
		of.hasReasoning = true
		s.sizer.reasoning(v)
		return nil
	case key == "data":
		of.data = v
		return nil
	case key == "type":
		if of.kindName != "" && of.kindName != name { // a schema may list several types under one name
			return errors.New("it is given twice")
		}
		of.kindName, of.kind = name, text
	case key == "id":
		of.id = text
	case key == "mediatype" || key == "mimetype":
		of.mediaType = text
	case key == "execution":
		of.execution = text
	case key == "ttl":
		s.found.LongCache = s.found.LongCache || text != "5m" && text != "30m"
	case key == "model" && !s.inConversation && strings.TrimPrefix(text, "models/") != s.request.Model:
		return errors.New(reroutes)
	}
	s.sizer.text(name, v)
	return nil
}

// checkItem judges an object that has been read.
func (s *screener) checkItem(it item) error {
	kind := fold(it.kind)
	s.sizer.item(it, kind, s.request.storesItems && s.inConversation)
	switch {
	case kind != "" && has(s.rules.Refuse, kind):
		return fmt.Errorf("type %.60q: %w", it.kind, errRefusedByOperator)
	// What a provider's own tool found has the address at which it did.
	case it.address != "" && (it.address != "url" || kind != "websearchresult" && kind != "webfetchresult"):
		return fmt.Errorf("%.60s: %s", it.address, fetches)
	case kind == "itemreference", s.request.storesItems && s.inConversation && it.key == "input" && it.id != "" && kind == "" && !it.hasRole:
		return errors.New(stored)
	case it.key == "environment" && kind != "local":
		return s.useTool("code_execution")
	case it.key == "edits" || it.key == "contextmanagement":
		s.found.Compacts = s.found.Compacts || strings.HasPrefix(kind, "compact")
	case it.key == "toolchoice" && providerTool(kind) != "":
		return s.useTool(providerTool(kind))
	case strings.HasSuffix(it.key, "tools") || it.key == "functions":
		return s.checkTool(it, kind)
	}
	return nil
}

// checkTool passes a tool that the client runs. One that is neither known nor described is the provider's own.
func (s *screener) checkTool(it item, kind string) error {
	switch {
	case providerTool(kind) != "":
		return s.useTool(providerTool(kind))
	case predefinedTool.MatchString(kind):
		s.sizer.predefinedTool()
	case kind == "toolsearch" && it.execution != "client":
		return s.useTool("tool_search")
	case kind == "" && !it.named && it.stranger != "" && !describingMembers[fold(it.stranger)]:
		// Gemini names a tool by a member.
		if providerTool(fold(it.stranger)) == "" {
			return s.useTool(it.stranger)
		}
	case kind != "" && kind != "function" && kind != "custom" && !it.described && it.execution != "client":
		return s.useTool(toolVersion.ReplaceAllString(it.kind, ""))
	}
	return nil
}
