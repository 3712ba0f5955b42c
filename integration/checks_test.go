package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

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

// wantWithinASecond checks measurements of something that is promised within a second. One in five may be later, because a
// busy machine can hold up any process for that long.
func wantWithinASecond(t *testing.T, what string, delays []time.Duration) {
	t.Helper()
	slices.Sort(delays)
	if delays[len(delays)-1-len(delays)/5] > time.Second {
		t.Errorf("%s took over a second too often: %v", what, delays)
	}
	t.Logf("%s took from %v to %v", what, delays[0], delays[len(delays)-1])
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
