package run

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// The first release recorded no snapshot, and moved only the upper directory.
func TestCapturesAContainerThatTheFirstReleaseRecorded(t *testing.T) {
	d, dir := grantdtest.Start(t), t.TempDir()
	r := start(t, sandboxOptions(t, d))
	var c Container
	must(t, json.Unmarshal(fmt.Appendf(nil, `{"id":"1","upper":"%[1]s/7/fs","refuge":"%[1]s/grantfs"}`, dir), &c))
	must(t, os.MkdirAll(c.Upper, 0o755))
	must(t, r.AddContainer(c))
	write(t, c.Upper+"/note", "kept")
	must(t, os.RemoveAll(dir+"/7"))

	r.Finish(receipt.Exit{})
	if got, _ := d.Get("outputs/rootfs/" + r.ID + "/fs/note"); got != "kept" {
		t.Errorf("the capture has %q", got)
	}
	wantEmpty(t, c.KeepDir)
}
