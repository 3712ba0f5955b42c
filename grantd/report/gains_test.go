package report

import (
	"slices"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

func TestGainsLeaveOutWhatTheGrantHas(t *testing.T) {
	const except, capture = "except **/*.pem, .git", "src/rootfs/0123456789abcdef0123"
	now := time.Now()
	scope := grant.Scope{Read: []string{"src"}, Write: []string{"build"}, Deny: []string{"*.pem"}, Egress: []string{"a.example"}, Mode: grant.Review}
	old, _, err := scope.Root(grant.Workspace{Bucket: "b"}, "user", "agent", now)
	if err != nil {
		t.Fatal(err)
	}
	got, err := Gains(old, grant.Scope{
		Read: []string{"src/lib", "srcs", capture}, Write: []string{"build/out", "docs"}, Egress: []string{"a.example", "b.example"},
	}, now)
	want := []Gain{
		{"read", "srcs", except}, {"read", capture, except}, {"read", "docs", except},
		{"write", "docs", "held for review, " + except}, {"reach", "b.example", ""},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
	got, err = Gains(old, grant.Scope{TTL: grant.Duration(3 * time.Hour)}, now)
	if err != nil || len(got) != 1 || got[0].Action != "last" || got[0].Target != "3h" {
		t.Errorf("more time gains %q, %v", got, err)
	}
}
