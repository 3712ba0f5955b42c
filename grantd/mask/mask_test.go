package mask

import (
	"encoding/base64"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

// parts returns a reader that gives each text in a read of its own.
func parts(texts ...string) io.Reader {
	var readers []io.Reader
	for _, text := range texts {
		readers = append(readers, strings.NewReader(text))
	}
	return io.MultiReader(readers...)
}

// The alphabet is small so that credentials overlap themselves, each other and near misses.
func TestMaskIsTheSameHoweverAStreamIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(n int) string {
		letters := make([]byte, n)
		for i := range letters {
			letters[i] = "!~"[random.IntN(2)]
		}
		return string(letters)
	}
	for range 2000 {
		credentials := []string{word(3 + random.IntN(4)), word(3 + random.IntN(8))}
		var cut []string
		for range random.IntN(12) {
			cut = append(cut, word(random.IntN(9)))
		}
		text := strings.Join(cut, "")
		want := []byte(text)
		for _, c := range credentials {
			for at := range text {
				if strings.HasPrefix(text[at:], c) {
					copy(want[at:], strings.Repeat("*", len(c)))
				}
			}
		}
		var body io.Reader = &maskedBody{from: parts(cut...), mask: New(credentials)}
		if random.IntN(2) == 0 {
			body = iotest.OneByteReader(body)
		}
		if got, err := io.ReadAll(body); err != nil || string(got) != string(want) {
			t.Fatalf("%q without %q is %q (%v), want %q", cut, credentials, got, err, want)
		}
	}
}

func TestMaskFindsBase64AtAnyOffset(t *testing.T) {
	const credential = "dummy>>>???value"
	for _, user := range []string{"", "a:", "abc:"} {
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
			got := New([]string{credential}).Text(encoding.EncodeToString([]byte(user + credential + "\n")))
			if least := len(credential)*8/6 - 1; strings.Count(got, "*") < least {
				t.Errorf("after %q it is masked as %s", user, got)
			}
		}
	}
}

func TestMaskDropsAHeaderNamedAfterACredential(t *testing.T) {
	h := New([]string{"dummyVALUE"}).Header(http.Header{"X-Dummyvalue": {"1"}, "X-Other": {"1"}})
	if len(h) != 1 || h.Get("X-Other") != "1" {
		t.Errorf("the header is %v", h)
	}
}

func TestBrokenStreamKeepsTheStartOfACredential(t *testing.T) {
	from := io.MultiReader(parts("key: dummy-val"), iotest.ErrReader(errors.New("bad chunk dummy-value")))
	got, err := io.ReadAll(New([]string{"dummy-value"}).Body(from, errors.New))
	if string(got) != "key: " || err == nil || strings.Contains(err.Error(), "dummy") {
		t.Errorf("got %q and %v", got, err)
	}
}

func BenchmarkMask(b *testing.B) {
	text := strings.Repeat(`{"id":"chatcmpl-1","choices":[{"delta":{"content":"some words"}}]}`+"\n", 16<<10)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		body := &maskedBody{from: strings.NewReader(text), mask: New([]string{"sk-dummy-0123456789abcdefghijklmnopqrstuvwxyz"})}
		if _, err := io.Copy(io.Discard, body); err != nil {
			b.Fatal(err)
		}
	}
}
