package gate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func (b *bench) intents() []string {
	return slices.DeleteFunc(b.reserved("index"), func(key string) bool { return !strings.HasSuffix(key, ".intent") })
}

// awaitIntents waits until there are no more than n.
func (b *bench) awaitIntents(n int) {
	b.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); len(b.intents()) > n; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("the index still has %v", b.intents())
		}
	}
}

func TestACutThatWillBeSentAgainKeepsItsIntent(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run, p := b.start(everything), parcelOf(writeOf("f", "", "whole"))
	_, err := b.Commits.Commit(b.ctx, run, &p.Cut, strings.NewReader("who"))
	b.expectCode(err, api.CodeInvalid)
	first := b.intents()

	b.commit(b.start(everything), api.Published, writeOf("g", "", "later"))
	b.awaitIntents(1)
	if len(first) != 1 || !slices.Equal(b.intents(), first) {
		t.Errorf("the intents are %v, and after the failure were %v", b.intents(), first)
	}
	b.expectOutcomes(must(b.send(run, p)), api.Published)
	b.awaitIntents(0)
}

func TestACutsOwnIntentCostsItNoRequests(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run, edits := b.start(everything), []edit{linkOf("file-link", "old")}
	for i := range 20 {
		edits = append(edits, writeOf(fmt.Sprint("file-", i), "", "same"))
	}
	for i, r := range b.commit(run, api.Published, edits...) {
		if e := edits[i]; e.Target == "" {
			edits[i] = putOf(e.Path, r.Version, stored(e.Path, r.Version, 0, len(e.data))).with(withMode(api.TypeFile | 0o600))
		} else {
			edits[i].Base, edits[i].Target = r.Version, "new"
		}
	}
	b.S3.Proxy.Forget()
	expectEqual(t, "the digest", b.commit(run, api.Published, edits...)[1].SHA256, digest("same"))
	// The one for each file is for the header that it keeps.
	expectEqual(t, "the HEADs", b.S3.Proxy.Count(s3proxy.Is(s3proxy.Head), s3proxy.Key("file-")), len(edits))
}
