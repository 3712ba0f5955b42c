package main

import "github.com/grantfs/grantfs/integration/rig"

const (
	tenTrees = "for i in {1..9}; do cp -al tree tree$i; done"
	grepAll  = "grep -rh TODO . | sort -u | cksum"
	// index gives every object a record with the mode 0755, which shows that the index was read.
	index = `(cd $FIXTURES/many; md5sum *) | awk -v dirs="$(echo d*)" '{ for (i = split(dirs, d); i; i--) print d[i] "/" $2, $1 }' |
		go -C "$SOURCE" run ./grantd/internal/storage/index/fill ` + rig.Bucket
	thousand = "mv many d7;" + index
	million  = "for i in {0..999}; do cp -al many d$i; done; rm -r many;" + index
	readOne  = "stat -c %a d7/file7; cat d7/file7"
	// grepNames prints the same with busybox as with GNU's tools.
	grepNames = "grep -rl TODO tree | sort | md5sum"
)

var narrow = []string{"--read", "d7"}

// growthRows shows how costs grow. A row's target may refer to the row before it.
var growthRows = []row{
	{name: "read-1x", title: "Cold `grep -r` of the tree", peers: "grantfs", seed: "tree", script: grepAll},
	{
		name: "read-10x", title: "Cold `grep -r` of ten trees", peers: "grantfs", seed: "tree", grow: tenTrees, script: grepAll,
		targets: []target{grows(11, "read-1x")},
	},
	{name: "write-1x", title: "Untar the tree, until durable", peers: "grantfs", warmUp: "ls", script: untar, stored: files},
	{
		name: "write-10x", title: "Untar ten trees, until durable", peers: "grantfs", warmUp: "ls",
		script: "for i in {0..9}; do mkdir $i; " + untar + " -C $i; done", stored: files,
		targets: []target{grows(11, "write-1x")},
	}, {
		name: "one-file", title: "Read one file of a tree that grantfs put", peers: "grantfs",
		earlier: untar, script: "cksum tree/net/http/server.go",
		targets: []target{oneFetch, movesUnder(2.2)}, // a tenth of the tree
	}, {
		name: "one-of-thousand", title: "Mount and read one of 1,000 objects", peers: "grantfs",
		seed: "many", grow: thousand, withMounting: true, script: readOne, want: "755\nfile 7",
	}, {
		name: "one-of-million", title: "Mount and read one of 1,000,000 objects", peers: "grantfs",
		seed: "many", grow: million, withMounting: true, script: readOne, want: "755\nfile 7",
		targets: []target{grows(1.25, "one-of-thousand"), oneFetch},
	}, {
		name: "narrow-thousand", title: "Cold `find` of a bucket of 1,000 objects", peers: "grantfs",
		seed: "many", grow: thousand, scope: narrow, script: "find . -type f | wc -l", want: "1000",
	}, {
		name: "narrow-million", title: "Cold `find` under a grant for 1,000 of 1,000,000 objects", peers: "grantfs",
		seed: "many", grow: million, scope: narrow, script: "find . -type f | wc -l", want: "1000",
		targets: []target{grows(1.25, "narrow-thousand"), movesUnder(1)},
	}, {
		name: "wide", title: "Cold `ls` of a directory of 100,000 files", peers: "grantfs ws client geesefs", seed: "many",
		grow:   `mkdir wide; for i in {1..100}; do tar -c --xattrs -C many . | tar -x --xattrs -C wide --transform s/file/$i-/; done`,
		script: "ls wide | wc -l", want: "100000", longLimit: true,
		by:      map[string]string{"ws": "grantfs ws ls wide | wc -l", "client": "rclone lsf $REMOTE/wide | wc -l"},
		targets: []target{within(1.25, "client")},
	}, {
		name: "idle", title: "A sandbox that has worked and then idles for 65 s", peers: "sandbox",
		seed: "tree", warmUp: grep + " > result; grantfs sync; sleep 5", script: "sleep 65; echo rested", want: "rested",
		targets: []target{noRequest},
	}, {
		name: "fifty", title: "Fifty sandboxes at once, each with a cold `grep -r`", peers: "grantfs", image: (*rig.Rig).Busybox, seed: "tree",
		script: `for i in {1..50}; do $RUN sh -c "` + grepNames + ` > outputs/$i" & all+=($!); done; for job in ${all[@]}; do wait $job; done`,
		by:     map[string]string{"disk": "mkdir outputs; " + grepNames + " | tee outputs/{1..50} >&2"}, stored: "cd outputs; " + files,
		targets: []target{grantdUnder(512)},
	},
}
