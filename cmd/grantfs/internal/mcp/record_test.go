package mcp

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

func TestCallsAreLoggedWithoutContentAndPastTheLimitCounted(t *testing.T) {
	d := grantdtest.Start(t)
	start := api.StartRequest{Token: d.Mint(grant.Scope{}), Agent: grantdtest.Agent}
	session, err := transfer.Open(t.Context(), d.Client, start, transfer.Limits{})
	if err != nil {
		t.Fatal(err)
	}
	r := &recorder{session: session}
	r.calls.Store(int64(receipt.Called.Limit() - 1))
	for range 4 {
		r.called(t.Context(), "write", json.RawMessage(`{"path": "a", "text": "private"}`), "failed: no\n  hint: yes")
	}
	if _, err := r.flush(t.Context(), true); err != nil {
		t.Fatal(err)
	}
	var log []string
	err = d.Client.Events(t.Context(), session.ID(), func(e receipt.Event) error {
		log = append(log, fmt.Sprintf("%d %s (%s)", 1+e.Repeats, e.Target, e.Reason))
		return nil
	})
	if want := "[1 write a (failed: no) 3  (past the log's limit, so only counted)]"; err != nil || fmt.Sprint(log) != want {
		t.Errorf("got %v and %v, want %s", log, err, want)
	}
}
