package wire

import (
	"bytes"
	"crypto/sha256"
	"hash"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/unicode/norm"
)

const (
	// preamble is the most tokens that a provider is taken to add to a prompt, for its template and to explain tools.
	preamble = 2048
	// toolDescription is the most that it takes to describe a predefined tool.
	toolDescription = 8192
	// imageTokens is above what any model counts for one image: gpt-4o-mini counts up to 48,169.
	imageTokens = 50_000
)

// Key names something whose tokens a provider has counted: a whole request, or the reasoning in a reply.
type Key [sha256.Size]byte

// Seen returns the tokens that a provider has counted for a key.
type Seen func(Key) (tokens int64, ok bool)

// Size is what is known of a request's input tokens.
type Size struct {
	// Tokens is the most that the request can have, unless it is Opaque. Of those, Counted are the provider's own count.
	Tokens, Counted int64
	// Opaque means that the request's length says nothing about its tokens, as with a PDF.
	Opaque bool
	Key    Key
}

// sizer bounds a request's tokens as it is read. Text is a token for each byte, but a conversation's earlier turns were a
// request of their own, for which the provider's count is used.
type sizer struct {
	seen Seen
	// hash covers what has been read, less what clients change in old turns: marks for the cache, and the wrapping of text.
	hash   hash.Hash
	ignore bool

	tokens, counted int64
	opaque          bool
	// fixed is the tokens outside the conversation.
	fixed int64
	// deferredLoaded means that tools which the provider's count may have left out have been added to it.
	deferredLoaded bool
}

func newSizer(r *Request, seen Seen) *sizer {
	s := &sizer{seen: seen, hash: sha256.New(), tokens: preamble}
	s.write(value(r.URL().Path))
	return s
}

func (s *sizer) write(v value) {
	if !s.ignore {
		s.hash.Write(v)
		s.hash.Write([]byte{0})
	}
}

// member calls read for a member's value.
func (s *sizer) member(name string, read func() error) error {
	outer := s.ignore
	s.ignore = outer || name == "cache_control" || slices.Contains(ignoredFields, name)
	s.tokens += int64(len(name))
	if name != "type" && name != "text" && name != "content" && !s.ignore {
		_, _ = io.WriteString(s.hash, name) // a hash never fails
	}
	err := read()
	s.ignore = outer
	return err
}

func (s *sizer) data(name string, v value) {
	_ = s.member(name, func() error { // this read cannot fail
		s.text(name, v)
		return nil
	})
	// A server may expand a schema's references.
	s.opaque = s.opaque || v.Kind() == '{' && (bytes.Contains(v, []byte(`"$ref"`)) || bytes.Contains(v, []byte(`\u0024ref"`)))
}

func (s *sizer) text(name string, v value) {
	if name != "type" || string(v) != `"text"` {
		s.write(v)
	}
	size := len(v)
	// A token is at least a byte, but some tokenizers first expand characters.
	if bytes.Contains(v, []byte(`\u`)) || slices.ContainsFunc(v, func(b byte) bool { return b >= utf8.RuneSelf }) {
		plain := v.Clone()
		_ = plain.Format(jsontext.PreserveRawStrings(false)) // it has been read once, so it is valid
		size = max(size, len(norm.NFKC.Bytes(plain)))
	}
	s.tokens += int64(size)
}

func (s *sizer) media(mediaType string, v value) {
	s.write(v)
	if strings.HasPrefix(mediaType, "image/") {
		s.tokens += imageTokens
	} else {
		s.opaque = true
	}
}

// reasoningKey is the same however the string v is escaped.
func reasoningKey(v value) Key {
	text, _ := jsontext.AppendUnquote(nil, v) // it has been read once, so it is valid
	return sha256.Sum256(text)
}

func (s *sizer) reasoning(v value) {
	s.write(v)
	tokens, ok := s.seen(reasoningKey(v))
	s.tokens += tokens
	s.opaque = s.opaque || !ok
}

func (s *sizer) predefinedTool() { s.tokens += toolDescription }

// item adds what depends on an object's folded type.
func (s *sizer) item(it item, kind string, mayBeStored bool) {
	switch {
	case it.data == nil:
	case kind == "redactedthinking" || kind == "reasoning.encrypted":
		s.reasoning(it.data)
	case kind == "text":
		s.text("data", it.data)
	default:
		s.media(it.mediaType, it.data)
	}
	switch {
	case kind == "reasoning" && mayBeStored && it.id != "" && !it.hasReasoning:
		s.reasoning(value(strconv.Quote(it.id)))
	case kind == "toolreference" && s.counted > 0 && !s.deferredLoaded:
		s.tokens += s.fixed
		s.deferredLoaded = true
	}
}

func (s *sizer) beginConversation() { s.fixed = s.tokens }

func (s *sizer) key() (k Key) {
	s.hash.Sum(k[:0])
	return k
}

// endItem is called after each turn of the conversation.
func (s *sizer) endItem() {
	if tokens, ok := s.seen(s.key()); ok {
		s.tokens, s.counted, s.opaque, s.deferredLoaded = tokens, tokens, false, false
	}
}

func (s *sizer) finish() Size {
	return Size{Tokens: s.tokens, Counted: s.counted, Opaque: s.opaque, Key: s.key()}
}
