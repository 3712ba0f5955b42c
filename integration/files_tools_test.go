package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// mintFull returns a token that reads and writes the whole workspace.
func mintFull(r *rig.Rig, scope ...string) string {
	return r.Mint(append([]string{"--read", "**", "--write", "/"}, scope...)...)
}

// coldRun runs a script in the Debian image, with nothing cached on the node or in grantd, so that it sees only what
// earlier runs left in the bucket.
func coldRun(r *rig.Rig, script string) rig.Result {
	r.EmptyCache()
	r.Grantd.Stop()
	r.Grantd.Start()
	return r.Sandbox(mintFull(r), r.Debian(), script).Run()
}

func TestFilesGit(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const setUp = `
		export GIT_AUTHOR_NAME=test GIT_AUTHOR_EMAIL=test@example.com GIT_COMMITTER_NAME=test GIT_COMMITTER_EMAIL=test@example.com
		check() { git fsck --full --strict --no-dangling 2>&1; git status --porcelain; }
	`
	head := coldRun(r, setUp+`
		git init -q -b main origin; cd origin
		cp -r /usr/lib/python3.11/email /usr/lib/python3.11/json .; ln -s json/tool.py link
		printf '#!/bin/sh\necho ran\n' > script; chmod +x script
		git add .; git commit -qm first
		cd ..; git clone -q origin clone; cd clone
		git switch -qc topic
		git mv email mail; git rm -qr json; echo file > json; git add json; git commit -qm second
		git switch -q main; git switch -q topic
		git gc -q --prune=now
		mkdir -p empty/nested
		git rev-parse HEAD`).OK()

	coldRun(r, setUp+`
		cd clone; check
		test -d empty/nested; test -d .git/refs/tags; test -f json; test ! -e email
		git rev-parse HEAD
		git switch -q main; test -d json; test -L link; ./script
		git merge -q topic; echo more >> script; git commit -qam third
		git push -q origin main:incoming; git gc -q --prune=now`).Prints(head + "\nran")

	coldRun(r, setUp+`
		cd clone; check
		cd ../origin; check; git log --format=%s incoming`).Prints("third\nsecond\nfirst")
}

func TestFilesVirtualenv(t *testing.T) {
	r := rig.New(t, rig.Options{})
	coldRun(r, `
		mkdir -p /dev/shm/wheel/greet-1.dist-info; cd /dev/shm/wheel
		echo 'def main(): print("hello from greet")' > greet.py
		printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' > greet-1.dist-info/METADATA
		printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > greet-1.dist-info/WHEEL
		printf '[console_scripts]\ngreet = greet:main\n' > greet-1.dist-info/entry_points.txt
		touch greet-1.dist-info/RECORD
		python3 -m zipfile -c ../greet-1-py3-none-any.whl *
		cd /workspace; python3 -m venv venv
		venv/bin/pip install -q --no-index /dev/shm/greet-1-py3-none-any.whl`).OK()

	coldRun(r, `
		test -L venv/bin/python; test -L venv/lib64; test ! -x venv/pyvenv.cfg
		. venv/bin/activate
		greet
		python -c 'import sys; print(sys.prefix)'
		pip uninstall -qy greet; test ! -e venv/bin/greet`).Prints("hello from greet\n/workspace/venv")
	if left := r.Keys("venv/bin/greet"); len(left) > 0 {
		t.Errorf("after the uninstall the bucket still has %q", left)
	}
}

func TestFilesNPM(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("packed/package.json", `{"name": "packed", "version": "1.0.0", "bin": {"packed": "cli.js"}}`)
	r.Put("packed/cli.js", "#!/usr/bin/env node\nconsole.log('packed and ' + require('linked'))\n")
	r.Put("linked/package.json", `{"name": "linked", "version": "1.0.0"}`)
	r.Put("linked/index.js", "module.exports = 'linked'\n")
	r.Put("app/package.json", `{"name": "app", "version": "1.0.0", "scripts": {"start": "packed"}}`)
	const offline = "export npm_config_offline=true npm_config_audit=false npm_config_update_notifier=false\n"
	coldRun(r, offline+`
		cd app; npm pack ../packed
		npm install --install-links=false ./packed-1.0.0.tgz ../linked`).OK()

	coldRun(r, offline+`
		cd app; test -L node_modules/linked; test -L node_modules/.bin/packed; test -x node_modules/packed/cli.js
		npm --silent start`).Prints("packed and linked")
}

func TestFilesSQLite(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000) " +
		"INSERT INTO t SELECT i, randomblob(1000) FROM n"
	const check = `sqlite3 $db 'PRAGMA integrity_check' 'SELECT count(*), sum(i) FROM t'`
	coldRun(r, `
		for mode in delete wal; do
			sqlite3 $mode.db "PRAGMA journal_mode = $mode" 'CREATE TABLE t (i, b)' 'CREATE INDEX by_i ON t (i)'
			# Two processes at once lean on locks, and with a WAL on a shared mapping.
			sqlite3 $mode.db '.timeout 60000' '`+rows+`' & sqlite3 $mode.db '.timeout 60000' '`+rows+`'
			wait $!
		done`).OK()

	// Each writer dies with a transaction half written, which leaves a hot journal and an unapplied WAL.
	coldRun(r, `
		for db in delete.db wal.db; do
			`+check+`
			python3 - $db <<-END
				import os, sqlite3, sys
				db = sqlite3.connect(sys.argv[1], isolation_level=None)
				db.executescript("""PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = 5;
				  DELETE FROM t WHERE i > 1000; BEGIN; UPDATE t SET i = 0, b = randomblob(1000);""")
				os._exit(0)
			END
		done
		test -s delete.db-journal; test -s wal.db-wal`).Prints("ok\n4000|4002000\nok\n4000|4002000")

	coldRun(r, `for db in delete.db wal.db; do `+check+`; done`).Prints("ok\n2000|1001000\nok\n2000|1001000")
	wantKeys(t, r, "delete.db", "wal.db")
}

// wantKeys requires that the bucket has exactly these keys outside the output area.
func wantKeys(t *testing.T, r *rig.Rig, want ...string) {
	t.Helper()
	got := slices.DeleteFunc(r.Keys(""), func(key string) bool { return strings.HasPrefix(key, "outputs/") })
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("the bucket has %q, want %q", got, want)
	}
}

func TestFilesSaveByRename(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 1h"})
	names := []string{"backup.txt", "rename.txt", "rsync.txt", "sed.txt"}
	for _, name := range names {
		r.Put(name, "old\n")
	}
	coldRun(r, `
		sed -i s/old/new/ sed.txt
		echo new > /dev/shm/new; rsync -I /dev/shm/new rsync.txt
		echo new > rename.txt.tmp; sync rename.txt.tmp; mv rename.txt.tmp rename.txt
		# vim's way: a swap file, a probe, the original moved aside, and a new file under its name.
		echo swap > .backup.txt.swp; touch 4913; rm 4913
		mv backup.txt backup.txt~; echo new > backup.txt; rm backup.txt~ .backup.txt.swp`).OK()

	wantKeys(t, r, names...)
	for _, name := range names {
		r.Holds(name, "new\n")
	}
	for _, req := range r.Proxy.Requests(workspaceObjects) {
		if !slices.Contains(names, req.Key) {
			t.Errorf("a temporary file reached the store: %v", req)
		}
	}
	coldRun(r, "cat *.txt").Prints("new\nnew\nnew\nnew")
}

// workspaceObjects selects the requests that name a file of the workspace.
func workspaceObjects(req s3proxy.Request) bool {
	return req.Key != "" && !strings.Contains(req.Key, ".grantfs/") && !strings.HasPrefix(req.Key, "outputs/")
}

func TestFilesCopiesKeepTimes(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const source = `
		mkdir -p /dev/shm/src/sub/empty; cd /dev/shm/src
		echo one > plain; echo two > sub/tool; echo three > sub/private; : > sub/nothing; ln -s sub/tool link
		chmod 755 sub/tool; chmod 400 sub/private; chmod 750 sub/empty
		touch -d '2001-02-03 04:05:06.123456789' plain sub/nothing; touch -d '2040-01-01 00:00:00.5' sub/tool
		touch -d '1999-12-31 23:59:59' sub/private sub/empty sub .; touch -h -d '2010-10-10' link
		describe() { (cd $1; find . -printf '%p %y %m %T@ %l\n' | sort); }
		describe . > /dev/shm/want
		cd /workspace
	`
	coldRun(r, source+`
		cp -pPR /dev/shm/src cp
		mkdir tar; tar -c --format=posix -C /dev/shm/src . | tar -xp -C tar
		rsync -a /dev/shm/src/ rsync/`).OK()

	coldRun(r, source+`
		for copy in cp tar rsync; do
			describe $copy | diff /dev/shm/want -
			diff -r /dev/shm/src $copy
			rsync -a --modify-window=-1 --itemize-changes /dev/shm/src/ $copy/
		done`).Prints("")
}

func TestFilesMake(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("Makefile", "prog: main.o value.o\n\t@echo link; cc -o $@ $^\n%.o: %.c\n\t@echo $<; cc -c $<\n")
	r.Put("main.c", "#include <stdio.h>\nint value(void);\nint main(void) { printf(\"%d\\n\", value()); }\n")
	r.Put("value.c", "int value(void) { return 1; }\n")
	const nothingToDo = "make: 'prog' is up to date."
	coldRun(r, "make; ./prog; make").Prints("main.c\nvalue.c\nlink\n1\n" + nothingToDo)
	// The second edit follows the build at once, and the next run must still notice it.
	coldRun(r, "make; ./prog; sed -i s/1/2/ value.c; make; sed -i s/2/3/ value.c").Prints(nothingToDo + "\n1\nvalue.c\nlink")
	coldRun(r, "make; ./prog").Prints("value.c\nlink\n3")
}

func TestFilesSignalsDoNotInterrupt(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("cold/a", strings.Repeat("a", 3<<20))
	r.Put("cold/deeper/b", "b")
	r.Put("signals.c", r.ReadFile("testdata/signals.c"))
	r.Proxy.SetDelay(20 * time.Millisecond) // so that every call that reaches the store meets many signals
	coldRun(r, "cc -o signals signals.c; ./signals").Prints("read 3145728 bytes")
	r.Holds("cold/deeper/c", "bc")
}
