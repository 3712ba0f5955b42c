package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

const (
	withMounts  = "grantfs sandbox disk container copy geesefs"
	withNoMount = "ws http disk client"

	require = `node -p '["webpack", "eslint", "@babel/core"].map(name => typeof require("./node_modules/" + name)).join()'`
	build   = "make -s -j2 -C project"
	built   = "cd project; ls | cksum; chmod +x main; ./main"

	// call is curl on the workspace API. It makes up to 64 requests at once, as rclone does.
	call     = `curl -sSf -Z --parallel-max 64 --parallel-immediate --unix-socket ` + rig.GrantdSocket + ` -H "Grantfs-Grant: $GRANTFS_GRANT" `
	endpoint = "http://grantd/v1/workspace/"
)

// untunedRows is other common work, through each interface of grantfs.
var untunedRows = slices.Concat([]row{
	{
		name: "packages-install", title: "Unpack `node_modules`, until durable", peers: withMounts,
		warmUp: "ls", script: "tar -xf $FIXTURES/node_modules.tar", stored: files, longLimit: true,
	}, {
		name: "packages-load", title: "Cold `require` of webpack, ESLint and Babel", peers: withMounts, seed: "node_modules",
		script: require,
	}, {
		name: "packages-remove", title: "Cold `rm -rf node_modules`, until durable", peers: withMounts,
		seed: "node_modules", script: "rm -rf node_modules", stored: files, longLimit: true,
	}, {
		name: "build", title: "Cold `make -j2` of 60 C files, until durable", peers: withMounts,
		seed: "project", script: build, stored: built,
	}, {
		name: "sqlite", title: "500 SQLite transactions with fsync, until durable", peers: withMounts, warmUp: "ls",
		script: `{ echo 'pragma synchronous = full; create table t (n, text);'
			printf 'insert into t values (%d, zeroblob(500));\n' {1..500}; } | sqlite3 -bail db`,
		stored: "sqlite3 db 'pragma integrity_check; select sum(n) from t'",
	}, {
		name: "appends", title: "20,000 appends with `>>`, until durable", peers: withMounts,
		warmUp: "ls", script: "for i in {1..20000}; do echo line $i >> log; done", stored: files,
	}, {
		name: "small-writes", title: "20,000 writes of 100 bytes to an open file, until durable", peers: withMounts,
		warmUp: "ls", script: "dd if=$FIXTURES/tree.tar of=log bs=100 count=20000", stored: files,
	},
	importing("import", "Import the tree", "tree"),
	importing("import-large", "Import 512 MiB", "large"),
	exporting(row{name: "export", title: "Export a tree put by another tool", seed: "tree"}),
	exporting(row{name: "export-own", title: "Export a tree put by the peer itself", earlier: untar}),
	exporting(row{name: "export-large", title: "Export 512 MiB", seed: "large"}),
	searching(row{name: "search", title: "Cold search of a tree put by another tool", seed: "tree"}),
	searching(row{name: "search-own", title: "Cold search of a tree put by the peer itself", earlier: untar}),
	{
		name: "capture", title: "A container that installs packages, until captured; disk is the stock shim", peers: "grantfs disk",
		image: (*rig.Rig).Debian, warmUp: "$RUN true",
		script: "$RUN sh -ec 'python3 -m venv /opt/venv; mkdir /app; cp -r /usr/share/nodejs /app/node_modules'",
		stored: `[ $PEER = disk ] || { tar -xf outputs/rootfs/*/layer.tar.zst; ls opt/venv/lib/*/site-packages/pip/__main__.py >&2
			diff -r --no-dereference app/node_modules ` + image + `/usr/share/nodejs; }`,
	}, {
		name: "undo", title: "Undo a run that changed 1,000 files; disk copies them back", peers: "ws disk",
		seed: "many", earlier: "for f in many/*; do echo changed >> $f; done",
		script: "grantfs runs undo last >&2", by: map[string]string{"disk": "cp -r $FIXTURES/many ."}, stored: files,
	}, {
		name: "receipt", title: "Verify the receipt of a run that wrote 50,000 files", peers: "ws",
		earlier: "mkdir d; touch d/{1..50000}", warmUp: "grantfs receipt get last > receipt",
		script: "grantfs receipt verify receipt >&2", exported: `grep -c '"kind": *"published"' receipt`, want: "50000",
	},
}, readingRows, varied())

func importing(name, title, fixture string) row {
	from := "$FIXTURES/" + fixture
	return row{
		name: name, title: title, peers: withNoMount, stored: files,
		by: map[string]string{
			"disk":   "cp -r " + from + " .",
			"client": "rclone copy " + from + " $REMOTE/" + fixture,
			"ws":     "grantfs ws import " + from + " " + fixture + " >&2",
			"http": "cd " + from + "/..; find " + fixture + ` -type f -printf 'upload-file %p\nurl ` + endpoint + `files/%p\noutput /dev/null\n' | ` +
				call + "-K -",
		},
	}
}

func exporting(w row) row {
	w.peers, w.by = withNoMount, map[string]string{
		"disk":   "cp -r . ../copy",
		"client": "rclone copy $REMOTE .",
		"ws":     "grantfs ws export . >&2",
		"http": call + "'" + endpoint + `list?recursive=true' |
			sed -n 's|.*"path":"\([^"]*\)".*"mode":3[23].*|url ` + endpoint + `files/\1\noutput \1|p' | ` + call + "--create-dirs -K -",
	}
	w.exported = files
	return w
}

func searching(w row) row {
	const tally = " | sort | cksum"
	w.peers, w.script = "ws http grantfs disk copy", "grep -rn --include '*.go' -E 'TODO|FIXME' tree | cut -d: -f1,2"+tally
	w.by = map[string]string{
		"ws": "grantfs ws search --limit 100000 'TODO|FIXME' '*.go' | cut -d: -f1,2" + tally,
		"http": call + "-g '" + endpoint + `search?limit=100000&pattern=TODO|FIXME&glob=*.go' |
			sed -n 's|.*"path":"\([^"]*\)".*"line":\([0-9]*\).*|\1:\2|p'` + tally,
	}
	return w
}

// varied repeats rows of the main suite under other conditions.
func varied() (rows []row) {
	vary := func(suffix, condition, peers string, change func(*row), names ...string) {
		for _, w := range mainRows {
			if slices.Contains(names, w.name) {
				w.name, w.title, w.peers, w.targets, w.longLimit = w.name+suffix, w.title+", "+condition, peers, nil, false
				change(&w)
				rows = append(rows, w)
			}
		}
	}
	for _, ms := range []int{0, 100} {
		vary(fmt.Sprintf("-%dms", ms), fmt.Sprintf("at %d ms", ms), "grantfs copy geesefs",
			func(w *row) { w.delay = new(time.Duration(ms) * time.Millisecond) }, "cold-grep", "cold-find", "untar", "read-large")
	}
	scope := []string{"--write", "tree"}
	for i := range 25 {
		scope = append(scope, "--read", fmt.Sprintf("**/docs%d/*.{md,txt}", i), "--deny", fmt.Sprintf("*.secret%d", i),
			"--deny", fmt.Sprintf("tree/*/private%d/**/*.key", i), "--protect", fmt.Sprintf("tree/**/generated%d_*.go", i))
	}
	vary("-simple", "a grant with one pattern", "grantfs sandbox", func(*row) {}, "cold-grep", "warm-grep", "untar")
	vary("-patterns", "a grant with 100 patterns", "grantfs sandbox",
		func(w *row) { w.scope = scope }, "cold-grep", "warm-grep", "untar")
	return rows
}
