package integration

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestCaptureDoesNotShowWhatAGrantHides(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put(".env", "PASSWORD=hunter2\n")
	r.Sandbox(r.Mint("--write", "/"), r.Busybox(), `cat .env > /tmp/printed`).Run().OK()
	capture := "outputs/rootfs/" + lastRun(r).ID
	const look = `grep -r hunter2 . || echo nothing; ls outputs/rootfs`

	r.Sandbox(r.Mint("--write", "/", "--deny", ".env"), r.Busybox(), look).Run().Prints("nothing")
	r.Sandbox(r.Mint("--write", "/", "--deny", ".env", "--read", capture), r.Busybox(), `cat `+capture+`/fs/tmp/printed`).Run().Prints("PASSWORD=hunter2")

	// The commands that mint for themselves show their user all that the user could read.
	dir := r.TempDir()
	r.Grantfs("ws", "export", "--workspace", rig.Workspace, dir, "outputs").OK()
	r.Sh(dir, `cat rootfs/*/fs/tmp/printed`).Prints("PASSWORD=hunter2")
	r.Grantfs("ws", "cat", "--workspace", rig.Workspace, capture+"/fs/tmp/printed").Prints("PASSWORD=hunter2")
}

func TestPrivateStateIsKeptForResumeAndAudits(t *testing.T) {
	r := rig.New(t, rig.Options{})
	// The history is large enough to go in parts.
	r.Grantfs("run", "--workspace", rig.Workspace, "--write", "/", r.Busybox(), "--", "sh", "-ec", `
		mkdir -p ~/.local/share/opencode /app; echo login > ~/.local/share/opencode/auth.json
		head -c 10000000 /dev/urandom > ~/.history; sha256sum ~/.history > sum
		echo key > ~/id_rsa; echo A=1 > /app/.env; echo kept > /app/result`).OK()
	first := lastRun(r).ID
	for _, key := range r.Keys("outputs/rootfs/" + first) {
		if !strings.HasSuffix(key, "/manifest.json") && !strings.HasSuffix(key, "/fs/app/result") {
			t.Errorf("%s was published", key)
		}
	}
	shown := r.Grantfs("runs", "show", first).OK()
	for _, line := range []string{"/root/.local  (it is private state", "/root/id_rsa  (well-known", "/app/.env  (well-known"} {
		if !strings.Contains(shown, line) {
			t.Errorf("%q is not in\n%s", line, shown)
		}
	}
	r.Sh(r.TempDir(), `grantfs runs private `+first+` | tar --zstd -xO root/.local/share/opencode/auth.json`).Prints("login")

	const check = `cat ~/.local/share/opencode/auth.json /app/result; sha256sum -sc sum`
	r.Grantfs("runs", "resume", first, "--", "sh", "-ec", check).Prints("login\nkept")
	r.Grantfs("runs", "resume", "last", "--", "sh", "-ec", check).Prints("login\nkept")
	r.Grantfs("runs", "resume", first, "--deny", "sum").Exits(125, "may hold files")

	r.Put(".grantfs/private/"+first+"/state.tar.zst", "altered")
	r.Grantfs("runs", "resume", first).Exits(125, "private state")
}
