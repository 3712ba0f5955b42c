package api

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestDialRefusesWhatItCannotUse(t *testing.T) {
	for message, to := range map[string]Endpoint{
		"neither the path of a socket": {Addr: "http://127.0.0.1:1"},
		"cannot read ca_file":          {Addr: "https://127.0.0.1:1", CAFile: filepath.Join(t.TempDir(), "absent")},
		"no PEM certificate":           {Addr: "https://127.0.0.1:1", CAFile: "dial.go"},
	} {
		if _, err := Dial(to); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, want %q", err, message)
		}
	}
}

func TestOnlyANewClientWaitsForTheSocket(t *testing.T) {
	s := &socket{path: filepath.Join(t.TempDir(), "s"), waitUntil: time.Now().Add(time.Hour)}
	listening := make(chan net.Listener, 1)
	time.AfterFunc(50*time.Millisecond, func() {
		l, err := net.Listen("unix", s.path)
		if err != nil {
			panic(err)
		}
		listening <- l
	})
	conn, err := s.dial(t.Context(), "", "")
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	(<-listening).Close()
	if _, err := s.dial(t.Context(), "", ""); err == nil {
		t.Error("connected to a socket that is gone")
	}
}

func TestASlowGrantdIsNotCalledAbsent(t *testing.T) {
	l, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	hang := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { giveUp(); <-r.Context().Done() })
	go func() { _ = http.Serve(l, hang) }() // ends with the listener
	c, err := New(l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := c.Keys(ctx); CodeOf(err) != CodeUnavailable || strings.Contains(fmt.Sprint(err), "grantd serve") {
		t.Errorf("got %v", err)
	}
}
