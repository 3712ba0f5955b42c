// Package mask keeps credentials out of the replies of servers that echo them.
package mask

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A Mask holds the encoded forms of credentials. It overwrites them with as many asterisks, so that lengths in headers and
// in a protocol's own framing stay true.
type Mask [][]byte

// New returns the mask for some credentials, given bare.
func New(credentials []string) (m Mask) {
	var forms []string
	for _, c := range credentials {
		forms = append(forms, encodings(c)...)
	}
	slices.Sort(forms)
	for _, form := range slices.Compact(forms) {
		if form != "" {
			m = append(m, []byte(form))
		}
	}
	return m
}

// encodings returns a credential as it would appear in text, JSON, HTML, a URL or base64.
func encodings(c string) []string {
	inner := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	encoded, _ := json.Marshal(c) // a string always has an encoding
	quoted := inner(strconv.Quote(c))
	forms := []string{
		c, quoted, strings.ReplaceAll(quoted, "/", `\/`), inner(string(encoded)),
		html.EscapeString(c), url.QueryEscape(c), url.PathEscape(c),
	}
	// Inside a longer text, it may start at any of three places in a group. These are the digits that do
	// not depend on the surrounding text.
	for offset := range 3 {
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			digits := encoding.EncodeToString(append(make([]byte, offset), c...))
			if from, to := (offset*8+5)/6, (offset+len(c))*8/6; from < to {
				forms = append(forms, digits[from:to])
			}
		}
	}
	return forms
}

// apply finds credentials in in, and overwrites them at the same positions in out. With two buffers it also finds
// credentials that overlap.
func (m Mask) apply(out, in []byte) {
	for _, form := range m {
		masked := 0
		for at := 0; ; at++ {
			i := bytes.Index(in[at:], form)
			if i < 0 {
				break
			}
			at += i
			for masked = max(masked, at); masked < at+len(form); masked++ {
				out[masked] = '*'
			}
		}
	}
}

// partialMatch returns how many bytes at the end of in may yet turn out to start a credential.
func (m Mask) partialMatch(in []byte) (n int) {
	for _, form := range m {
		for size := min(len(form)-1, len(in)); size > n; size-- {
			if tail := in[len(in)-size:]; tail[0] == form[0] && bytes.HasPrefix(form, tail) {
				n = size
			}
		}
	}
	return n
}

// Text returns s masked.
func (m Mask) Text(s string) string {
	out := []byte(s)
	m.apply(out, []byte(s))
	return string(out)
}

// Header masks the values of h, and drops a header whose name, which has lost its case, holds a credential.
func (m Mask) Header(h http.Header) http.Header {
	folded := make([]string, len(m))
	for i, form := range m {
		folded[i] = strings.ToLower(string(form))
	}
	for name, values := range h {
		for i, value := range values {
			values[i] = m.Text(value)
		}
		lower := strings.ToLower(name)
		if slices.ContainsFunc(folded, func(form string) bool { return strings.Contains(lower, form) }) {
			delete(h, name)
		}
	}
	return h
}

// Body masks a stream. It holds back only the last bytes of a part, and only if a credential starts with them. An error
// may quote a malformed reply, so its text is masked and passed to wrap, which returns the error to report.
func (m Mask) Body(from io.Reader, wrap func(text string) error) io.Reader {
	return &maskedBody{from: from, mask: m, wrap: wrap}
}

type maskedBody struct {
	from io.Reader
	mask Mask
	wrap func(string) error
	// raw is what has been read and not yet passed on, and masked the same with credentials overwritten.
	raw, masked []byte
	// ready is how much of that can be passed on.
	ready int
	err   error
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for b.ready == 0 && b.err == nil && len(p) > 0 {
		n, err := b.from.Read(p)
		b.raw, b.masked = append(b.raw, p[:n]...), append(b.masked, p[:n]...)
		b.mask.apply(b.masked, b.raw)
		b.ready = len(b.raw) - b.mask.partialMatch(b.raw)
		if errors.Is(err, io.EOF) {
			b.ready, b.err = len(b.raw), io.EOF
		} else if err != nil {
			b.err = b.wrap(b.mask.Text(err.Error()))
		}
	}
	n := copy(p, b.masked[:b.ready])
	b.ready -= n
	if b.ready > 0 {
		b.raw, b.masked = b.raw[n:], b.masked[n:]
		return n, nil
	}
	b.raw, b.masked = slices.Delete(b.raw, 0, n), slices.Delete(b.masked, 0, n)
	return n, b.err
}
