package integration

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// neighbourhood is a rig with a quiet run's mount, and another workspace with a large file for its neighbours.
type neighbourhood struct {
	*rig.Rig
	quiet *rig.Mount
	// large is a local copy of that file.
	large string
}

const (
	quietWorkspace = rig.Workspace + "/quiet"
	noisyWorkspace = rig.Workspace + "/noisy"
)

func newNeighbourhood(r *rig.Rig, largeSize int) *neighbourhood {
	n := &neighbourhood{Rig: r, large: filepath.Join(r.TempDir(), "large")}
	content := make([]byte, largeSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content) // never fails
	r.WriteFile(n.large, string(content))
	r.Put("noisy/data/large", string(content))
	r.Put("quiet/small", "one")
	n.quiet = r.Mount("--grant", r.Mint("--workspace", quietWorkspace, "--read", "**", "--write", "/"))
	return n
}

// over starts `grantfs ws` in a workspace, on the far side of a link. Each command has a root grant of its own.
func (n *neighbourhood) over(link *rig.Link, workspace, command string, args ...string) *rig.Process {
	c := n.Command(append([]string{"grantfs", "ws", command, "--workspace", workspace}, args...)...)
	c.Env = []string{"GRANTD_ADDR=" + link.Address}
	return c.Start()
}

// openCalls returns how many calls to a route of a run grantd is serving.
func (n *neighbourhood) openCalls(verb string) string {
	_, after, _ := strings.Cut(n.Sh("/", "curl -sS http://"+neighboursMonitor+"/metrics").OK(), `grantd_calls_open{route="POST /v1/runs/{run}/`+verb+`"} `)
	count, _, _ := strings.Cut(after, "\n")
	return count
}

const neighboursMonitor = "127.0.0.1:9464"

// Clients that stop in the middle of more transfers than grantd has buffers for. If the quiet run had to wait for them,
// it would go on only once grantd had given up on some.
func TestStoppedNeighbours(t *testing.T) {
	const exports, uploads, rangesOfLarge = 4, 20, 3
	r := newNeighbourhood(rig.New(t, rig.Options{Grantd: "monitor: " + neighboursMonitor}), rangesOfLarge*8<<20)
	link, stopped, resume := r.StoppingLink(1 << 20)
	var neighbours []*rig.Process
	r.Sh("/", "head -c 9M "+r.large+" > "+r.large+".head").OK()
	for i := range uploads {
		neighbours = append(neighbours, r.over(link, noisyWorkspace, "put", fmt.Sprint("up/", i), r.large+".head"))
	}
	// The readers come last, because grantd gives up on them sooner.
	r.Eventually("every upload to stop", func() bool { return stopped() == uploads })
	var dirs []string
	for range exports {
		dirs = append(dirs, r.TempDir())
		neighbours = append(neighbours, r.over(link, noisyWorkspace, "export", dirs[len(dirs)-1], "data"))
	}
	r.Eventually("every transfer to stop", func() bool { return stopped() == exports*rangesOfLarge+uploads })

	r.quiet.Sh("cat small; echo two > reply; cp " + r.large + ".head large").Prints("one")
	r.quiet.Sync().OK()
	r.Holds("quiet/reply", "two\n")
	r.Sh("/", "grantfs ws cat --workspace "+quietWorkspace+" large | cmp - "+r.large+".head").OK()
	if reads, commits := r.openCalls("read"), r.openCalls("commit"); reads != fmt.Sprint(exports*rangesOfLarge) || commits != fmt.Sprint(uploads) {
		t.Errorf("%s reads and %s commits are still under way, which is not all", reads, commits)
	}

	resume()
	for _, p := range neighbours {
		p.Wait().OK()
	}
	for _, dir := range dirs {
		r.Sh(dir, "cmp large "+r.large).OK()
	}
	for i := range uploads {
		r.Holds(fmt.Sprint("noisy/up/", i), r.ReadFile(r.large+".head"))
	}
	if peak := r.PeakMemory(r.Grantd.PID()); peak > 256<<20 {
		t.Errorf("grantd took %d MiB", peak>>20)
	}
}
