package gate_test

import (
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestAChangeThatLandedBeforeTheStoreWentAwayIsOnTheRecord(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		edit   func(base string) edit
		kind   receipt.Kind
		digest string
	}{
		"put":    {func(base string) edit { return writeOf("f", base, "new") }, receipt.Published, digest("new")},
		"delete": {func(base string) edit { return deleteOf("f", base) }, receipt.Deleted, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBench(t)
			b.probed()
			run, base := b.start(everything), b.put("f", "old")
			b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
				b.S3.Proxy.Inject(s3proxy.Reset, s3proxy.Not(s3proxy.Key(grant.Reserved)))
				s3proxy.LostReply(e)
			}, s3proxy.Is(s3proxy.Put, s3proxy.Delete, s3proxy.DeleteMany), s3proxy.Not(s3proxy.Key(grant.Reserved)), s3proxy.Nth(1))
			_, err := b.write(run, c.edit(base))
			b.expectCode(err, api.CodeUnavailable)
			b.S3.Proxy.Heal()

			for deadline := time.Now().Add(20 * time.Second); len(b.events(run, c.kind)) == 0; time.Sleep(10 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("the bucket has %v, and the log says nothing", b.plain())
				}
			}
			if events := b.events(run, c.kind); len(events) != 1 || events[0].Base != base || events[0].SHA256 != c.digest {
				t.Errorf("the log has %+v", events)
			}
			b.undo(run, false)
			b.expectPlain(map[string]string{"f": "old"})
		})
	}
}
