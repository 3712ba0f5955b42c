package integration

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

// BenchmarkIsolation sets gVisor beside runc. ns/op is a whole `grantfs run`, from its start to the end of its publish,
// and work-ms is the script alone, timed inside the sandbox.
func BenchmarkIsolation(b *testing.B) {
	const files = 1000
	r := rig.New(b, rig.Options{Timeout: time.Hour})
	image := r.Debian()
	r.Sandbox(r.Mint("--write", "src"), image, fmt.Sprintf(
		"for d in $(seq %d); do mkdir src/$d; head -c 400K /dev/urandom | split -b 4K - src/$d/; done", files/100)).Run().OK()
	for _, workload := range []struct{ name, script string }{
		{"start", "true"},
		{"read-1000-files", "tar c src | cat > /dev/null"},
		{"write-1000-files", "head -c 4000K /dev/urandom | split -a 3 -b 4K - outputs/$began-"},
		{"write-64MiB", "head -c 64M /dev/zero | dd of=outputs/$began bs=1M iflag=fullblock status=none"},
	} {
		for _, runtime := range []struct{ name, token string }{{"runc", r.Mint("--read", "src")}, {"gvisor", mintGVisor(r, "--read", "src")}} {
			b.Run(workload.name+"/"+runtime.name, func(b *testing.B) {
				r := r.For(b)
				run := func() time.Duration {
					took, err := strconv.ParseInt(r.Grantfs("run", "--grant", runtime.token, image, "--", "sh", "-ec",
						"began=$(date +%s%N); "+workload.script+"; echo $(($(date +%s%N) - began))").OK(), 10, 64)
					r.Check(err)
					return time.Duration(took)
				}
				run() // fills the node's cache
				var work time.Duration
				for b.Loop() {
					work += run()
				}
				b.ReportMetric(work.Seconds()*1000/float64(b.N), "work-ms")
			})
		}
	}
}
