package main

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"

	"github.com/grantfs/grantfs/integration/rig"
)

const (
	grep   = "grep -r TODO tree | sort | cksum"
	untar  = "tar -xf $FIXTURES/tree.tar"
	commit = "cd tree; git init -q; git add .; git commit -qm tree"
	status = "git -C tree status --porcelain"
	files  = "find . -type f -print0 | sort -z | xargs -0r cksum | cksum"
)

// mainRows is the work that grantfs is tuned to.
var mainRows = []row{
	{
		name: "cold-grep", title: "Cold `grep -r`, tree put by another tool", seed: "tree", script: grep, longLimit: true,
		targets: []target{faster(50, otherMounts), faster(1.5, "copy"), memoryUnder(60)},
	}, {
		name: "cold-grep-own", title: "Cold `grep -r`, tree put by the peer itself", earlier: untar, script: grep,
		targets: []target{faster(3, "copy"), requestsUnder(100)},
	}, {
		name: "next-grep", title: "`grep -r` in the next run on that node", seed: "tree", earlier: grep, keepCache: true, script: grep,
		targets: []target{noFetch},
	}, {
		name: "cold-status", title: "Cold `git status`", earlier: untar + ";" + commit, script: status,
		targets: []target{faster(4, "copy")},
	}, {
		name: "cold-find", title: "Cold `find`", seed: "tree", script: "find tree | sort | cksum",
		targets: []target{faster(1, "geesefs")},
	}, {
		name: "warm-grep", title: "Warm `grep -r`", warmUp: untar + ";" + grep, script: grep,
		targets: []target{faster(2, "geesefs"), faster(1, "juicefs")},
	}, {
		name: "warm-status", title: "Warm `git status`", warmUp: untar + ";" + commit + "; sleep 1; git status; git status", script: status,
		targets: []target{within(1.5, "disk")},
	}, {
		name: "untar", title: "Untar, until durable", peers: writers, warmUp: "ls", script: untar, stored: files,
		targets: []target{faster(2, "geesefs"), faster(2, "copy"), memoryUnder(60)},
	}, {
		name: "commit", title: "`git init`, `add`, `commit`, until durable", peers: writers, warmUp: untar, script: commit,
		stored:  "cd tree; git fsck; git rev-parse HEAD:",
		targets: []target{faster(3, "geesefs"), faster(2, "copy")},
	}, {
		name: "write-large", title: "Write 512 MiB, until durable", peers: writers,
		warmUp: "ls", script: "dd if=$FIXTURES/large/file of=file bs=1M", stored: files,
		targets: []target{faster(1, "geesefs"), memoryUnder(128)},
	}, {
		name: "log-lines", title: "100,000 unbuffered lines to a log, until durable", peers: writers,
		warmUp: "ls", script: `for i in {1..100000}; do echo "step $i of the job has ended"; done > log`, stored: files,
		targets: []target{faster(0.7, "copy")},
	}, {
		name: "sqlite-wal", title: "3,000 SQLite transactions with a WAL, until durable", peers: writers, warmUp: "ls",
		script: `{ echo 'pragma journal_mode = wal; pragma synchronous = full; create table t (n, text);'
			printf 'insert into t values (%d, zeroblob(200));\n' {1..3000}; } | sqlite3 -bail db`,
		stored:  "sqlite3 db 'pragma integrity_check; select sum(n) from t'",
		targets: []target{faster(1, "copy")},
	}, {
		name: "edit-sync", title: "Edit one file and sync, 30 times", peers: writers,
		warmUp: "mkdir src; for i in {1..20}; do seq $i 1000 > src/file$i; done", work: editAndSync, stored: files,
		targets: []target{faster(2, "geesefs")},
	}, {
		name: "read-large", title: "Cold read of 512 MiB", seed: "large", script: "cksum large/file",
		targets: []target{faster(1, otherMounts), memoryUnder(128)},
	}, {
		name: "random-reads", title: "100,000 warm random reads of 4 KiB", seed: "large", warmUp: "cksum large/file", work: randomReads,
		targets: []target{faster(0.85, "disk")},
	}, {
		name: "rename-call", title: "Rename 1,000 files' directory, until the call returns", seed: "many", warmUp: "ls -l many", work: rename,
		targets: []target{millisecondsUnder(10)},
	}, {
		name: "rename", title: "Rename 1,000 files' directory, until durable", seed: "many", warmUp: "ls -l many", work: rename, stored: files,
		targets: []target{faster(2, "geesefs")},
	}, {
		name: "remove", title: "`rm -rf` of 1,000 files, until durable", seed: "many", warmUp: "ls -l many", script: "rm -rf many", stored: files,
		targets: []target{faster(1, "geesefs")},
	}, {
		name: "start", title: "`nerdctl run --rm … true`; disk is the stock shim", peers: "grantfs disk",
		image: (*rig.Rig).Busybox, warmUp: "$RUN true", script: "$RUN true",
		targets: []target{within(1.25, "disk")},
	},
}

func randomReads(s *session) string {
	file, err := os.Open(s.dir + "/large/file")
	s.r.Check(err)
	defer file.Close()
	random, block, sum := rand.New(rand.NewPCG(1, 1)), make([]byte, 4096), crc32.NewIEEE()
	for range 100_000 {
		_, err := file.ReadAt(block, 4096*random.Int64N(largeSize/4096))
		s.r.Check(err)
		sum.Write(block[:64]) // enough to tell blocks apart, and far cheaper than the read
	}
	return fmt.Sprint(sum.Sum32())
}

// editAndSync leaves the last sync to the end of the measurement.
func editAndSync(s *session) string {
	for i := range 30 {
		if i > 0 {
			s.flush()
		}
		s.run(fmt.Sprintf("echo edit %d >> src/file7", i))
	}
	return ""
}

func rename(s *session) string {
	s.r.Check(os.Rename(s.dir+"/many", s.dir+"/renamed"))
	_, err := os.Stat(s.dir + "/renamed/file999")
	s.r.Check(err)
	return ""
}
