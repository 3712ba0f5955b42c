package grant

import (
	"errors"
	"slices"
	"testing"
	"time"
)

func rootWith(t *testing.T, s Scope) *Claims {
	t.Helper()
	c, _, err := s.Root(Workspace{Bucket: "b"}, "user", "agent", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAnImageRuleCoversOnlyWhatItNames(t *testing.T) {
	c := rootWith(t, Scope{Images: []string{"alpine", "node:24", "ghcr.io/acme/*", "localhost:5000/tool"}})
	for image, want := range map[string]bool{
		"alpine": true, "alpine:3": true, "docker.io/library/alpine:edge": true, "alpine2": false, "evil.example/alpine": false,
		"node:24": true, "node": false, "node:24-slim": false, "ghcr.io/acme/a/b:1": true, "ghcr.io/acme2/a": false,
		"localhost:5000/tool:1": true, "localhost:5000/tool/sub": false,
	} {
		full, err := ParseImage(image)
		if err != nil || c.NamesImage(full) != want {
			t.Errorf("%s: got %v, %v, want %v", image, !want, err, want)
		}
	}
}

func TestAChildHasNoPortOrImageBeyondItsParent(t *testing.T) {
	parent := rootWith(t, Scope{Expose: []string{"80", "3000-3999"}, Images: []string{"alpine", "acme/*"}})
	for _, c := range []struct {
		scope Scope
		wider bool
	}{
		{Scope{Expose: []string{"080", "3100-3200"}, Images: []string{"alpine:3", "acme/tool*"}}, false},
		{Scope{Expose: []string{"81"}}, true},
		{Scope{Expose: []string{"2999-3001"}}, true},
		{Scope{Images: []string{"alpine*"}}, true},
		{Scope{Images: []string{"*"}}, true},
	} {
		if _, _, err := c.scope.Child(parent, "child", time.Now()); errors.Is(err, ErrWider) != c.wider || !c.wider && err != nil {
			t.Errorf("%+v: got %v", c.scope, err)
		}
	}
	child, _, err := Scope{}.Child(parent, "child", time.Now())
	if err != nil || child.Exposes(80) || len(child.Images) > 0 {
		t.Errorf("a child that names none has %q and %q, %v", child.Expose, child.Images, err)
	}
}

func TestFittingKeepsThePortsThatThePolicyAllows(t *testing.T) {
	ceiling, err := NewCeiling(Scope{Write: []string{"s3://b"}, Expose: []string{"3000-3999", "8080"}})
	if err != nil {
		t.Fatal(err)
	}
	fitted, _, err := ceiling.Fit(rootWith(t, Scope{Write: []string{"/"}, Expose: []string{AllPorts}}), time.Now())
	if err != nil || !slices.Equal(fitted.Expose, []string{"3000-3999", "8080"}) {
		t.Errorf("got %+v, %v", fitted, err)
	}
}

func TestBadPortsAndImagesAreRefused(t *testing.T) {
	for _, s := range []Scope{
		{Expose: []string{"0"}}, {Expose: []string{"65536"}}, {Expose: []string{"90-80"}}, {Expose: []string{"80,443"}}, {Expose: []string{"8080:80"}},
		{Images: []string{"Alpine"}}, {Images: []string{"alpine,node"}}, {Images: []string{"*/alpine"}}, {Images: []string{""}},
	} {
		if _, _, err := s.Root(Workspace{Bucket: "b"}, "user", "agent", time.Now()); err == nil {
			t.Errorf("%+v was minted", s)
		}
	}
}
