package integration

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
)

// surroundings prints what must not depend on whether a sandbox was started ahead.
const surroundings = `env | sort; pwd; id; ls; cat src/a /etc/hosts /etc/resolv.conf /etc/codex/config.toml; ip -o addr | awk '{print $2, $4}'
awk '{print $5, $6, $7 ~ /^(shared|master)/}' /proc/self/mountinfo | sort; grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status
grantfs whoami | grep -c limits; touch src/b 2>&1 || true`

func TestASandboxThatWasStartedAheadIsLikeAnyOther(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("src/a", "one\n")
	r.Put("other/src/a", "two\n")
	r.Sh("/", "printf dummy-value-of-a-key | grantfs secret set anthropic --platform --internal; printf dummy-value-of-a-secret | grantfs secret set key --env KEY").OK()
	r.Busybox()
	service := r.Serve()
	scope := []string{"--read", "src", "--write", "w", "--scratch", "cache", "--model", "claude-*", "--secret", "key", "--egress", "example.test", "-e", "A=b"}
	awaitSpare := func() (id string) {
		r.Eventually("a spare", func() bool {
			dirs, _ := os.ReadDir(rig.StateDir + "/spares")
			if len(dirs) != 1 {
				return false
			}
			id = dirs[0].Name()
			// The service's connection shows beside the listener.
			return len(r.Shims(id)) == 1 && strings.Count(r.ReadFile("/proc/net/unix"), "claim.sock") == 2
		})
		return id
	}
	containerOf := func(name string) string {
		var runs []api.Run
		r.Check(json.Unmarshal([]byte(r.Grantfs("runs", "ls", "--json").OK()), &runs))
		var sessions []api.Session
		r.Check(json.Unmarshal([]byte(r.Grantfs("ps", "--json").OK()), &sessions))
		s := sessions[slices.IndexFunc(sessions, func(s api.Session) bool { return s.Name == name })]
		return runs[slices.IndexFunc(runs, func(run api.Run) bool { return run.ID == s.Run })].Container
	}

	startSession(r, "cold", scope...)
	spare := awaitSpare()
	r.Ctr("tasks", "exec", "--exec-id", "look", spare, "ls").Fails("no sandbox")
	startSession(r, "warm", scope...)
	wantEqual(t, "the second session's container", containerOf("warm"), spare)
	wantEqual(t, "its surroundings", inSession(r, "warm", surroundings).OK(), inSession(r, "cold", surroundings).OK())

	inSession(r, "warm", "mkdir -p w/cache; echo scratch > w/cache/f; echo root > /note").OK()
	r.Grantfs("pause", "warm").OK()
	spare = awaitSpare()
	inSession(r, "warm", "cat w/cache/f /note; grantfs spawn --read src -- cat src/a").Prints("scratch\nroot\none")
	wantEqual(t, "the resumed session's container", containerOf("warm"), spare)
	r.Grantfs("stop", "warm").OK()
	wantText(t, verifiedReceipt(r, "warm"), "fs/note")

	// A spare has nothing of the grant that it was started after.
	spare = awaitSpare()
	r.Grantfs("run", "-d", "--name", "other", "--workspace", rig.Workspace+"/other", "--read", "src", "--model", "claude-*", r.Busybox()).OK()
	wantEqual(t, "another grant's container", containerOf("other"), spare)
	inSession(r, "other", `cat src/a; echo "[$KEY$A]"; ! grep example.test /etc/codex/config.toml`).Prints("two\n[]")

	dead := awaitSpare()
	r.Ctr("tasks", "kill", "--signal", "KILL", dead).OK()
	r.Eventually("the spare to be removed", func() bool { return len(r.Shims(dead)) == 0 })
	startSession(r, "after", scope...)
	inSession(r, "after", "cat src/a").Prints("one")
	r.Grantfs("stop", "cold", "other", "after").OK()

	awaitSpare()
	service.Signal(syscall.SIGKILL)
	awaitNoSandbox(r)
}
