package integration

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

var (
	consistencyRounds = flag.Int("consistency.rounds", 3, "how many times TestConsistency cuts each program short")
	consistencySeed   = flag.Uint64("consistency.seed", 1, "the seed of TestConsistency")
)

// storedProgram is a program that keeps several files consistent with each other. Each script runs in their directory.
type storedProgram struct {
	// create runs on a local disk, and its result is imported.
	create string
	// work goes on until it is stopped.
	work      string
	sandboxed bool
	// check is the program's own checker. It prints a number that grows with the work.
	check string
	// checkHeld is check for when the files that were open have been applied too, if that differs.
	checkHeld string
}

const (
	sqliteModes = "delete truncate persist wal memory off"
	sqliteCheck = `
		total=0
		for mode in $modes; do
			result=$(sqlite3 $mode.db 'PRAGMA integrity_check; SELECT sum(balance), (SELECT n FROM done) - sum(moves) / 50 FROM account' 2>&1) || true
			[ "$result" = "$(printf 'ok\n0|0')" ] || { echo "$mode: $result" >&2; exit 1; }
			total=$((total + $(sqlite3 $mode.db 'SELECT n FROM done')))
		done
		echo $total`
	// PostgreSQL refuses to run as root, and a mount serves only its own user. In this namespace root has another number.
	postgresSetUp = `
		PATH=$(echo /var/cache/grantfs-test/postgres/usr/lib/postgresql/*/bin):$PATH
		as_postgres() { unshare --map-user=1000 --map-group=1000 --ipc --net --pid --fork --kill-child "$@"; }
		single() { rm -f db/postmaster.pid; chmod 700 db; as_postgres postgres --single -D db -c exit_on_error=on postgres; }
	`
)

var storedPrograms = map[string]storedProgram{
	"sqlite": {
		create: `for mode in ` + sqliteModes + `; do
			sqlite3 $mode.db 'CREATE TABLE account (id INTEGER PRIMARY KEY, balance, moves, note); CREATE INDEX notes ON account (note);
				WITH RECURSIVE i (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM i WHERE n < 499) INSERT INTO account SELECT n, 0, 0, randomblob(200) FROM i;
				CREATE TABLE done (n); INSERT INTO done VALUES (0)'
		done`,
		// The small cache makes each transaction write to the database before it commits.
		work: `for mode in ` + sqliteModes + `; do
			while { echo "PRAGMA journal_mode = $mode; PRAGMA cache_size = 5; PRAGMA wal_autocheckpoint = 300;"
				for i in $(seq 40); do
					echo "BEGIN; UPDATE account SET balance = balance + iif(id < 250, 1, -1), moves = moves + 1, note = randomblob(200)
						WHERE id % 10 = $i % 10; UPDATE done SET n = n + 1; COMMIT;"
				done; } | sqlite3 -bail $mode.db > /dev/null; do :; done &
		done; wait`,
		sandboxed: true,
		check:     "modes='" + sqliteModes + "'" + sqliteCheck,
		// On a disk too, a transaction that is cut short ruins a database that has no journal.
		checkHeld: "modes='delete truncate persist wal'" + sqliteCheck,
	},
	"git": {
		create: `git init -q; git config user.name a; git config user.email a@example.com; git commit -q --allow-empty -m first`,
		work: `find .git -name '*.lock' -o -name gc.pid | xargs rm -f; i=0
			while i=$((i + 1)); mkdir -p d$((i % 3)) && head -c 3000 /dev/urandom > d$((i % 3))/f$((i % 7)) && git add -A && git commit -qm $i; do
				[ $((i % 5)) != 0 ] || git gc -q --prune=now
			done`,
		sandboxed: true,
		check:     `git fsck --strict --no-dangling >&2; git status --short > /dev/null; git rev-list --count HEAD`,
	},
	"bbolt": {
		create: `bbolt bench --work --path db --count 100`,
		work:   `while bbolt bench --work --path db --write-mode rnd-nest --count 50000 --batch-size 50; do :; done`,
		check:  `bbolt check db >&2; bbolt stats db | sed -n 's,.*keys/value pairs: ,,p'`,
	},
	"postgres": {
		create: postgresSetUp + `as_postgres initdb -D db -U postgres --locale=C --wal-segsize=1 --no-sync
			printf '%s\n' jit=off shared_buffers=1MB min_wal_size=2MB max_wal_size=4MB "listen_addresses=''" "unix_socket_directories='@pg'" >> db/postgresql.conf
			printf '%s\n' 'CREATE EXTENSION amcheck' 'UPDATE pg_database SET datistemplate = false' 'DROP DATABASE template0' 'DROP DATABASE template1' \
				'CREATE TABLE account AS SELECT id, 0 AS balance, 0 AS moves, md5(id::text) AS note FROM generate_series(0, 4999) id' \
				'CREATE INDEX notes ON account (note)' 'CREATE TABLE done (n int)' | single`,
		work: postgresSetUp + `rm -f db/postmaster.pid; chmod 700 db
			as_postgres bash -c 'postgres -D db & server=$!; until pgbench -h @pg -U postgres -n -c 2 -T 600 -f <(echo "\set i random(0, 99)
				WITH counted AS (INSERT INTO done VALUES (1)) UPDATE account SET balance = balance + CASE WHEN id < 2500 THEN 1 ELSE -1 END,
				moves = moves + 1, note = md5(random()::text) WHERE id % 100 = :i;") postgres; do kill -0 $server || exit; sleep 0.05; done'`,
		check: postgresSetUp + `printf '%s\n' "SELECT bt_index_parent_check('notes', true, true)" \
			"SELECT 1 / (count(*) = 0)::int FROM pg_class c, verify_heapam(c.oid) WHERE relkind = 'r' AND relname IN ('account', 'done', 'pg_class')" \
			'SELECT 1 / (sum(balance) = 0 AND sum(moves) = 50 * (SELECT count(*) FROM done))::int FROM account' \
			'SELECT count(*) AS total FROM done' | single | sed -n 's/.*total = "\([0-9]*\)".*/\1/p'`,
	},
}

// TestConsistency has each program's own checker verify the bucket after every cut, and after each way of ending a run.
func TestConsistency(t *testing.T) {
	for name, program := range storedPrograms {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Options{Node: "publish_every: 50ms", Timeout: time.Duration(5+*consistencyRounds) * time.Minute})
			c := &consistency{Rig: r, t: t, storedProgram: program, objects: map[string]storedObject{}}
			seed := r.TempDir()
			r.Sh(seed, program.create).OK()
			r.Grantfs("ws", "import", "--workspace", rig.Workspace, seed).OK()
			first := c.runChecker("at first", c.copyOut(c.snapshot()), c.check)
			for round := range *consistencyRounds {
				c.round(round, rand.New(rand.NewPCG(*consistencySeed, uint64(round))))
			}
			if c.most <= first {
				t.Errorf("no work was published: the count is still %d", first)
			}
			t.Logf("%d states were checked, and the count went from %d to %d", c.checked, first, c.most)
		})
	}
}

type consistency struct {
	*rig.Rig
	storedProgram
	t *testing.T
	// objects caches contents by ETag, so that a snapshot downloads only what has changed.
	objects       map[string]storedObject
	checked, most int
}

type storedObject struct{ etag, content string }

// snapshot returns the workspace as a plain S3 client reads it.
func (c *consistency) snapshot() map[string]string {
	files := map[string]string{}
	for pages := s3.NewListObjectsV2Paginator(c.S3, &s3.ListObjectsV2Input{Bucket: new(rig.Bucket)}); pages.HasMorePages(); {
		page, err := pages.NextPage(context.Background())
		c.Check(err)
		for _, o := range page.Contents {
			if key := *o.Key; !strings.HasPrefix(key, ".grantfs/") && !strings.HasPrefix(key, "outputs/") {
				if c.objects[key].etag != *o.ETag {
					c.objects[key] = storedObject{*o.ETag, c.Get(key)}
				}
				files[key] = c.objects[key].content
			}
		}
	}
	return files
}

func (c *consistency) copyOut(files map[string]string) string {
	dir := c.TempDir()
	for key, content := range files {
		if strings.HasSuffix(key, "/") {
			c.Check(os.MkdirAll(filepath.Join(dir, key), 0o755))
		} else {
			c.WriteFile(filepath.Join(dir, key), content)
		}
	}
	return dir
}

// export returns the workspace as another run is shown it.
func (c *consistency) export() string {
	dir := c.TempDir()
	c.Grantfs("ws", "export", "--workspace", rig.Workspace, "--exclude", "outputs", "--trust", "**", dir).OK()
	return dir
}

func (c *consistency) runChecker(when, dir, check string) int {
	c.t.Helper()
	result := c.Sh(dir, check)
	count, err := strconv.Atoi(strings.TrimSpace(result.Stdout))
	if result.Status != 0 || err != nil {
		c.t.Fatalf("%s the files are damaged: %v", when, result)
	}
	c.Check(os.RemoveAll(dir))
	c.checked, c.most = c.checked+1, max(c.most, count)
	return count
}

// betweenCuts takes n snapshots. Each is taken while the proxy holds up a cut's intent, which is its first write.
func (c *consistency) betweenCuts(n int) (states []map[string]string) {
	waiting, over := make(chan chan struct{}), make(chan struct{})
	defer close(over)
	rule := c.Proxy.Inject(s3proxy.Before(func() {
		proceed := make(chan struct{})
		select {
		case waiting <- proceed:
			select {
			case <-proceed:
			case <-over:
			}
		case <-over:
		}
	}), s3proxy.Is(s3proxy.Put), s3proxy.Key(".intent"))
	defer rule.Remove()
	for range n {
		select {
		case proceed := <-waiting:
			states = append(states, c.snapshot())
			close(proceed)
		case <-time.After(time.Minute):
			c.t.Fatal("the run has stopped making cuts")
		}
	}
	return states
}

func (c *consistency) round(round int, random *rand.Rand) {
	token := c.Mint("--write", "/", "--capture", "off")
	var mount *rig.Mount
	var workload *rig.Process
	if c.sandboxed {
		workload = c.Sandbox(token, c.Debian(), c.work).Start()
	} else {
		mount = c.Mount("--grant", token)
		workload = c.Script(mount.Dir, c.work).Start()
	}
	states := c.betweenCuts(4 + random.IntN(5))
	run, shown := lastRun(c.Rig), c.export()

	// The run is ended while the store is slow to take one of a cut's writes.
	rule := c.Proxy.Inject(s3proxy.Before(func() { time.Sleep(300 * time.Millisecond) }),
		s3proxy.Is(s3proxy.Put, s3proxy.Part), s3proxy.Not(s3proxy.Key(".grantfs/")), s3proxy.Nth(1+random.IntN(8)))
	c.Eventually("a cut to write", func() bool { return rule.Hits() > 0 })
	ending := []string{"a revocation", "the node's death", "grantd's death and a revocation"}[round%3]
	switch round % 3 {
	case 1:
		owners := c.Shims("-address")
		if mount != nil {
			owners = []int{mount.PID}
		}
		c.Check(syscall.Kill(owners[0], syscall.SIGKILL))
	case 2:
		c.Grantd.Kill()
		c.Grantd.Start()
		fallthrough
	default:
		c.Grantfs("grant", "revoke", run.Grant).OK()
	}
	rule.Remove()
	if mount != nil {
		if round%3 != 1 {
			c.Grantfs("unmount", "--force", mount.Dir)
		}
		_ = syscall.Kill(-workload.PID, syscall.SIGKILL) // unless the loss of its files has ended it
	}
	workload.Wait()
	mountAwaitNoRuns(c.Rig)

	for i, state := range states {
		c.runChecker(fmt.Sprintf("in round %d, after cut %d,", round, i), c.copyOut(state), c.check)
	}
	c.runChecker(fmt.Sprintf("in round %d, as another run sees them,", round), shown, c.check)
	c.runChecker(fmt.Sprintf("in round %d, after %s,", round, ending), c.copyOut(c.snapshot()), c.check)
	if c.checkHeld != "" {
		held := c.TempDir()
		c.Grantfs("ws", "export", "--run", run.ID, held).OK()
		c.runChecker(fmt.Sprintf("in round %d, with what is held,", round), held, c.checkHeld)
		return
	}
	if result := c.Grantfs("runs", "apply", run.ID); result.Status != 0 {
		result.Exits(1, "holds no changes")
	}
	c.runChecker(fmt.Sprintf("in round %d, after the apply,", round), c.copyOut(c.snapshot()), c.check)
}
