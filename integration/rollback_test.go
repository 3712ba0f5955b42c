package integration

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

const (
	wentBack    = "went back in time"
	markerDir   = ".grantfs/revoked/1/"
	grantdState = rig.StateDir + "/grantd"
)

func wantSigningKeys(r *rig.Rig, n int) {
	r.Sh("/", `grantfs keys show | grep -c verifies`).Prints(fmt.Sprint(n))
}

func TestAForgottenRestoreRevivesNoGrant(t *testing.T) {
	const (
		saveLedger    = `sqlite3 grantd/ledger.db "VACUUM INTO '../saved.db'"`
		restoreLedger = `rm -f grantd/ledger.db-{wal,shm}; install -m 600 ../saved.db grantd/ledger.db`
		saveAll       = `cp -a grantd ../saved`
		restoreAll    = `rm -r grantd; cp -a ../saved grantd`
		// Every file that both have keeps its inode.
		restoreInPlace = `rm -r grantd/store grantd/ledger.db-{wal,shm}; cp -a ../saved/. grantd/`
	)
	for name, c := range map[string]struct {
		builtin       bool
		save, restore string
	}{
		"the ledger":                                   {false, saveLedger, restoreLedger},
		"the state directory":                          {false, saveAll, restoreAll},
		"the state directory with its store":           {true, saveAll, restoreAll},
		"the state directory with its store, in place": {true, saveAll, restoreInPlace},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Options{Builtin: c.builtin})
			leaked, other := r.Mint("--read", "/"), r.Mint("--read", "/")
			r.Grantd.Stop()
			r.Sh(rig.StateDir, c.save).OK()
			r.Grantd.Start()
			r.Grantfs("grant", "revoke", leaked).OK()
			r.Grantd.Kill()
			r.Sh(rig.StateDir, c.restore).OK()
			r.Grantd.Start()

			r.Grantfs("ws", "ls", "--grant", other).Fails(wentBack) // it may have spent its budget
			r.Grantfs("ws", "ls", "--grant", leaked).Fails(wentBack)
			fresh := r.Mint("--read", "/")
			r.Grantd.Restart()
			r.Grantfs("ws", "ls", "--grant", fresh).OK()
			wantSigningKeys(r, 2)
		})
	}
	t.Run("the ledger, with nothing revoked since", func(t *testing.T) {
		r := rig.New(t, rig.Options{})
		token := r.Mint("--read", "/")
		r.Sh(rig.StateDir, saveLedger).OK()
		r.Grantd.Stop()
		r.Sh(rig.StateDir, restoreLedger).OK()
		r.Grantd.Start()
		r.Grantfs("ws", "ls", "--grant", token).Fails(wentBack)
	})
	t.Run("while the store is away", func(t *testing.T) {
		r := rig.New(t, rig.Options{})
		leaked := r.Mint("--read", "/")
		r.Grantd.Stop()
		r.Sh(rig.StateDir, saveAll).OK()
		r.Grantd.Start()
		r.Proxy.Inject(s3proxy.Reset)
		r.Grantfs("grant", "revoke", leaked).OK()
		r.Proxy.Heal()
		r.Eventually("the marker", func() bool { return len(r.Keys(markerDir)) == 1 })
		r.Grantd.Kill()

		r.Sh(rig.StateDir, restoreAll).OK()
		r.Proxy.Inject(s3proxy.Reset)
		r.Grantd.Start()
		r.Grantfs("grant", "delegate", leaked, "--agent", "child").Fails("can reach the store")
		r.Proxy.Heal()
		r.Grantfs("grant", "delegate", leaked, "--agent", "child").Fails(wentBack)
	})
}

func TestReplicasNoticeADatabaseThatWentBack(t *testing.T) {
	r := newReplicated(t, "", func(_ *rig.Rig, direct string) string { return direct })
	ctx, scope := context.Background(), grant.Scope{Read: []string{"**"}}
	as := func(at *replica, token string) rig.Result {
		return r.Sh("/", "GRANTD_ADDR="+at.socket+" grantfs ws ls --grant "+token)
	}
	leaked, leakedID := r.mint(r.a.Client, scope)
	other, _ := r.mint(r.a.Client, scope)
	_, earlierID := r.mint(r.a.Client, scope)
	_, err := r.b.Revoke(ctx, earlierID)
	r.Check(err)

	// Neither a crash of the database nor another replica's marker is a rollback.
	r.Check(r.postgres.Crash())
	r.Check(r.postgres.Start())
	r.a.Restart()
	as(r.a, other).OK()
	as(r.b, other).OK()

	_, setting, _ := strings.Cut(r.ReadFile("/etc/grantfs/b.yaml"), "postgres://")
	ledger, err := url.Parse("postgres://" + strings.Trim(strings.Fields(setting)[0], `"'`))
	r.Check(err)
	database := path.Base(ledger.Path)
	alone := func(statements ...string) {
		r.Check(r.postgres.Exec("ALTER DATABASE " + database + " ALLOW_CONNECTIONS false"))
		r.Check(r.postgres.Exec("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '" + database + "'"))
		for _, statement := range append(statements, "ALTER DATABASE "+database+" ALLOW_CONNECTIONS true") {
			r.Check(r.postgres.Exec(statement))
		}
	}
	alone("CREATE DATABASE snapshot TEMPLATE " + database)
	r.Eventually("the revocation", func() bool {
		_, err := r.a.Revoke(ctx, leakedID)
		return err == nil
	})
	r.Eventually("its marker", func() bool { return len(r.Keys(markerDir)) == 2 })
	alone("DROP DATABASE "+database, "CREATE DATABASE "+database+" TEMPLATE snapshot")

	for _, at := range []*replica{r.b, r.a} {
		as(at, leaked).Fails(wentBack)
		as(at, other).Fails(wentBack)
	}
	r.Sh("/", "GRANTD_ADDR="+r.a.socket+" grantfs keys show | grep -c verifies").Prints("2")
}

func TestWhatIsNoRollback(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("f", "x")
	kept, revoked, forged := r.Mint("--read", "/"), r.Mint("--read", "/"), r.Mint("--read", "/")
	get := `curl -sf --unix-socket /run/grantfs/grantd.sock -H 'Grantfs-Grant: ` + kept + `' http://grantd/v1/workspace/files/`
	r.Sh("/", get+"f").Prints("x")
	r.Grantfs("grant", "revoke", revoked).OK()

	// A power cut takes the transactions that did not wait for the disk, such as the record of a read.
	r.Sh(grantdState, `stat -c %s ledger.db-wal > ../../flushed`).OK()
	r.Put("g", "y")
	r.Sh("/", get+"g").Prints("y")
	r.Grantd.Kill()
	r.Sh(grantdState, `test $(stat -c %s ledger.db-wal) -gt $(cat ../../flushed); truncate -s $(cat ../../flushed) ledger.db-wal`).OK()
	r.Grantd.Start()
	r.Grantfs("ws", "ls", "--grant", kept).OK()

	// The state directory moves to another disk, and someone who can write to the bucket makes up a marker.
	claims, err := grant.Parse(forged)
	r.Check(err)
	r.Put(markerDir+claims.ID, strings.Repeat("x", 64))
	r.Grantd.Stop()
	r.Sh(rig.StateDir, `cp -a grantd moved; rm -r grantd; mv moved grantd`).OK()
	r.Grantd.Start()
	r.Grantfs("ws", "ls", "--grant", forged).Fails("was revoked")
	r.Grantfs("ws", "ls", "--grant", kept).OK()
	wantSigningKeys(r, 1)
}

func TestRevocationOnAFullDisk(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Grantd.Stop()
	r.SmallDisk(grantdState, "16m")
	// The reserve has a disk of its own, so that a temporary file that grantd removes never frees a page for it.
	reserveDisk := r.TempDir()
	r.SmallDisk(reserveDisk, "1m")
	r.Check(os.Symlink(reserveDisk+"/reserve", grantdState+"/ledger.db-revoked"))
	r.WriteFile("/etc/grantfs/grantd.yaml", "monitor: "+monitorAddress)
	r.Grantd.Start()
	parent, kept, unsaved := r.Mint("--write", "/"), r.Mint("--read", "/"), r.Mint("--read", "/")
	child := strings.TrimSpace(r.Grantfs("grant", "delegate", parent, "--agent", rig.Agent, "--write", "/").OK())
	m := r.Mount("--grant", child)
	m.Sh("echo staged > staged").OK()
	monitorAwaitStatus(r, "/readyz", http.StatusOK)

	for _, disk := range []string{grantdState, reserveDisk} {
		r.Sh(disk, "cat /dev/zero > filler").Fails("No space left")
	}
	r.Sh("/", "for i in {1..300}; do grantfs grant mint --workspace s3://"+rig.Bucket+" --agent a > /dev/null || exit; done").Fails("disk is full")
	if status, page := monitorGet(r, "/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(page, "disk is full") {
		t.Errorf("/readyz answers %d %s", status, page)
	}

	r.Grantfs("grant", "revoke", parent).OK()
	r.Eventually("the mount to hear of it", func() bool { return m.Sh("test -w .").Status != 0 })
	m.Sh("touch late").Fails("Permission denied")
	r.Grantfs("ws", "ls", "--grant", child).Fails("was revoked")
	r.Grantd.Restart()
	r.Grantfs("ws", "ls", "--grant", child).Fails("was revoked")

	// A file system that copies on write has no room even for bytes that replace others.
	r.Sh(reserveDisk, "truncate -s 0 reserve; cat /dev/zero >> filler").Fails("No space left")
	r.Grantfs("grant", "revoke", unsaved).Fails("is revoked, but", "would forget it at a restart")
	r.Grantfs("ws", "ls", "--grant", unsaved).Fails("was revoked")

	r.Sh(grantdState, "rm filler").OK()
	monitorAwaitStatus(r, "/readyz", http.StatusOK)
	m.Unmount().Exits(77)
	r.Grantd.Restart()
	r.Grantfs("ws", "ls", "--grant", child).Fails("was revoked by root")
	r.Grantfs("ws", "ls", "--grant", unsaved).Fails("was revoked by root")
	r.Grantfs("ws", "ls", "--grant", kept).OK()
}
