package output

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/grantfs/grantfs/grantd/api"
)

// grantd stands in for the receiver.
type grantd struct {
	mu      sync.Mutex
	failure error
	calls   int
	pieces  []api.OutputPiece
}

func (g *grantd) keep(_ context.Context, pieces []api.OutputPiece) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.calls++
	if g.failure == nil {
		g.pieces = append(g.pieces, pieces...)
	}
	return g.failure
}

func (g *grantd) text(stream api.Stream) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	var all strings.Builder
	for _, p := range g.pieces {
		if p.Stream == stream {
			all.Write(p.Data)
		}
	}
	return all.String()
}

func TestASecretIsHiddenHoweverTheWritesCutIt(t *testing.T) {
	const secret = "first line\nsecond"
	rapid.Check(t, func(t *rapid.T) {
		var g grantd
		s := New(g.keep)
		s.Hide(" " + secret + "\n")
		out, other := s.Writer("", api.Stdout), s.Writer("", api.Stderr)
		text := "a " + secret + " b " + strings.ReplaceAll(secret, "\n", "\r\n") + " first"
		for part := range slices.Chunk([]byte(text), rapid.IntRange(1, len(text)).Draw(t, "size")) {
			_, _ = out.Write(part)
			_, _ = io.WriteString(other, ".")
		}
		_ = out.Close()
		s.Close()
		if got, want := g.text(api.Stdout), "a ***************** b ****************** first"; got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestAnOutageCostsOnlyTheOldestOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := grantd{failure: &api.Error{Code: api.CodeUnavailable}}
		s := New(g.keep)
		w, line := s.Writer("", api.Stdout), strings.Repeat("x", 1023)+"\n"
		const written = 3 * api.MaxOutput
		for range written / len(line) {
			_, _ = io.WriteString(w, line)
		}
		synctest.Wait()
		g.mu.Lock()
		g.failure = nil
		g.mu.Unlock()
		time.Sleep(time.Minute)
		s.Close()
		if kept := len(g.text(api.Stdout)); kept < api.MaxOutput*99/100 || kept > api.MaxOutput+pieceSize || g.pieces[len(g.pieces)-1].End() != written {
			t.Errorf("%d bytes were kept", kept)
		}
	})
}

func TestAFloodIsPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g grantd
		s := New(g.keep)
		w, block := s.Writer("", api.Stdout), make([]byte, 100<<10)
		const seconds = 5
		for range seconds * 100 {
			_, _ = w.Write(block)
			time.Sleep(10 * time.Millisecond)
		}
		synctest.Wait()
		if sent := len(g.text(api.Stdout)); sent > (seconds+1)*bytesPerSecond || sent < (seconds-1)*bytesPerSecond {
			t.Errorf("%d bytes were sent", sent)
		}
		s.Close()
	})
}

func TestCloseDoesNotWaitOutAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := grantd{failure: &api.Error{Code: api.CodeUnavailable}}
		s := New(g.keep)
		_, _ = io.WriteString(s.Writer("", api.Stdout), "lost")
		synctest.Wait()
		began := time.Now()
		s.Close()
		if waited := time.Since(began); waited != 0 || g.calls != 2 {
			t.Errorf("Close took %v, after %d calls", waited, g.calls)
		}
	})
}
