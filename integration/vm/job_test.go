package vm

import (
	"os"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/manual"
	"github.com/grantfs/grantfs/integration/rig"
)

// readme runs the commands of the README's "Use it", with the package's unit in place of the grantd that they start.
func readme(t *testing.T, v *rig.VM) {
	v.Sh(`test "$(stat -fc %T /sys/fs/cgroup)" = cgroup2fs; aa-enabled; systemctl is-system-running`).OK()
	text, err := os.ReadFile(rig.Source() + "/README.md")
	if err != nil {
		t.Fatal(err)
	}
	page, err := manual.Parse("README.md", string(text))
	if err != nil {
		t.Fatal(err)
	}
	// A machine with no CNI plugins can give nerdctl's containers no network.
	script := `mkdir -p project/src; echo 'TODO: write the app' > project/src/main.txt; echo 'TODO: hide me' > project/src/key.pem
		nerdctl() { command nerdctl "$1" --net none "${@:2}"; }
		grantd() { :; }`
	for _, block := range page.Blocks {
		if block.Heading == "Use it" && block.Shell() {
			script += "\n" + block.Text
		}
	}
	res := v.Sh(script).Exits(0, "--write src")
	if !strings.HasSuffix(res.Stdout, "key.pem\nmain.txt\n") {
		t.Errorf("nerdctl's sandbox did not list src: %v", res)
	}
	v.Sh("grantfs ws cat --workspace s3://demo outputs/todo.txt").Prints("src/main.txt:TODO: write the app")
	v.Sh("grantfs ws cat --workspace s3://demo outputs/rootfs/" + runs(t, v)[1].ID + "/fs/tmp/note | grep -c UTC").Prints("1")
	v.Sh("grantfs receipt get last > receipt; grantfs receipt verify receipt; grantfs doctor").OK()
}
