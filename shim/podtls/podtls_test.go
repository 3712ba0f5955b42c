package podtls

import (
	"crypto/ed25519"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"strings"
	"testing"
)

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func service(t *testing.T, letter string) *Service {
	return must[*Service](t)(NewService([]byte(strings.Repeat(letter, minSecret))))
}

// greet serves as the shim of a pod, and returns its address.
func greet(t *testing.T, annotation string) string {
	l := must[net.Listener](t)(Listen(must[net.Listener](t)(net.Listen("tcp", "127.0.0.1:0")), annotation))
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_, _ = io.WriteString(conn, "hello") // the reader notices a failure
			conn.Close()
		}
	}()
	return l.Addr().String()
}

func greeted(conn net.Conn, err error) bool {
	if err != nil {
		return false
	}
	defer conn.Close()
	text, _ := io.ReadAll(conn)
	return string(text) == "hello"
}

func TestOnlyTheServiceConnects(t *testing.T) {
	annotation := service(t, "a").Annotation("pod")
	address := greet(t, annotation)
	if !greeted(service(t, "a").Dial(t.Context(), "pod", address)) {
		t.Error("a replica with the same secret cannot connect")
	}
	if _, err := service(t, "a").Dial(t.Context(), "other", address); err == nil {
		t.Error("a pod passed for another that had its address")
	}
	keys := must[[]byte](t)(base64.RawURLEncoding.DecodeString(annotation))
	shim := ed25519.NewKeyFromSeed(keys[:ed25519.SeedSize])
	for who, key := range map[string]ed25519.PrivateKey{
		"a reader of the pod": shim, "another service": service(t, "b").key("service", "pod"),
		"another pod's client": service(t, "a").key("service", "other"),
	} {
		if greeted(tls.Dial("tcp", address, must[*tls.Config](t)(pinned(key, public(shim))))) {
			t.Errorf("%s connected", who)
		}
	}
	anonymous := must[*tls.Config](t)(pinned(shim, public(shim)))
	anonymous.Certificates = nil
	if greeted(tls.Dial("tcp", address, anonymous)) {
		t.Error("a client with no key connected")
	}
}

func TestIdleConnectionsKeepNobodyOut(t *testing.T) {
	s := service(t, "a")
	address := greet(t, s.Annotation("pod"))
	for range 2 * maxHandshakes {
		conn := must[net.Conn](t)(net.Dial("tcp", address))
		t.Cleanup(func() { conn.Close() })
	}
	if !greeted(s.Dial(t.Context(), "pod", address)) {
		t.Error("the service cannot connect")
	}
}

func TestBadKeysAreRefused(t *testing.T) {
	if _, err := NewService([]byte("short")); err == nil {
		t.Error("a short secret was taken")
	}
	if _, err := Listen(must[net.Listener](t)(net.Listen("tcp", "127.0.0.1:0")), "AAAA"); err == nil {
		t.Error("a short annotation was taken")
	}
}
