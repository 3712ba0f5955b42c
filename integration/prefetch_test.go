package integration

import (
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestARunFetchesAheadWhatAnEarlierRunRead(t *testing.T) {
	r := rig.New(t, rig.Options{})
	// The many files in start/ use up any guess at what lies nearby.
	r.Sh(r.TempDir(), `mkdir -p start far/{1..6}/lib; for f in start/{100..299} far/{1..6}/lib/{used,unused}; do echo $f > $f; done
		grantfs ws import --workspace `+rig.Workspace+` . tree`).OK()
	const start = "cd tree; cat start/10[0-5] > /dev/null"
	earlier := r.Mount("--grant", r.Mint("--read", "tree"))
	earlier.Sh(start + "; cat far/{5,2,6,1,4,3}/lib/used").OK()
	earlier.Unmount().OK()
	r.Put("tree/far/2/lib/used", "replaced\n")
	r.EmptyCache()
	r.Grantd.Restart()
	r.Proxy.Forget()

	m := r.Mount("--grant", r.Mint("--read", "tree", "--deny", "tree/far/6"))
	m.Sh(start).OK()
	r.Eventually("the replaced file to be fetched ahead", func() bool { return r.Proxy.Count(s3proxy.Reads("tree/far/2/lib/used")) > 0 })
	m.Sh("cat tree/far/2/lib/used").Prints("replaced")
	m.Unmount().OK()
	wantEvents(t, lastReceipt(r), "read tree/far/2/lib/used", "served tree/far/1/lib/used", "!read tree/far/1/lib/used",
		"!served tree/far/6/lib/used", "!refused tree/far/6", "!refused tree/far/6/lib")
}
