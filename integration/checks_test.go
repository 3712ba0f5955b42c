package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
)

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("want %q in:\n%.4000s", part, got)
		}
	}
}

// awaitKey waits for a sandbox to publish a file.
func awaitKey(r *rig.Rig, key string) {
	r.Eventually(key, func() bool {
		_, there := r.Lookup(key)
		return there
	})
}

func lastRun(r *rig.Rig) api.Run {
	var shown struct{ Run api.Run }
	r.Check(json.Unmarshal([]byte(r.Grantfs("runs", "show", "last", "--json").OK()), &shown))
	return shown.Run
}
