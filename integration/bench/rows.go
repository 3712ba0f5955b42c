package main

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/grantfs/grantfs/integration/rig"
)

// A row is one piece of work. Its scripts run in the root of the workspace, with the fixtures in $FIXTURES.
type row struct {
	name, title string
	// seed names a fixture that another tool has put in the bucket.
	seed string
	// earlier is a script that an earlier run of the same peer has made durable.
	earlier string
	// keepCache lets the peer keep what the earlier run left on the node.
	keepCache bool
	// warmUp, if set, is a script that the same run has made durable before the clock starts.
	warmUp string
	// work is what is timed. It returns a result that must be the same on every peer.
	work func(*session) string
	// stored, if set, keeps the clock running until the work is durable. This script then runs on what a plain S3
	// client finds in the bucket, and must print the same for every peer.
	stored string
	// container limits the row to the peers that can run one.
	container bool
}

const (
	grep   = "grep -r TODO tree | sort | cksum"
	untar  = "tar -xf $FIXTURES/tree.tar"
	commit = "cd tree; git init -q; git add .; git commit -qm tree"
	status = "git -C tree status --porcelain"
	files  = "find . -type f -print0 | sort -z | xargs -0r cksum | cksum"
)

var rows = []row{
	{name: "cold-grep", title: "Cold grep -r, tree put by another tool", seed: "tree", work: sh(grep)},
	{name: "cold-grep-own", title: "Cold grep -r, tree put by the peer itself", earlier: untar, work: sh(grep)},
	{name: "next-grep", title: "The same again, next run on that node", seed: "tree", earlier: grep, keepCache: true, work: sh(grep)},
	{name: "cold-status", title: "Cold git status, repository left by an earlier run", earlier: untar + ";" + commit, work: sh(status)},
	{name: "cold-find", title: "Cold find", seed: "tree", work: sh("find tree | sort | cksum")},
	{name: "warm-grep", title: "Warm grep -r", warmUp: untar + ";" + grep, work: sh(grep)},
	{name: "warm-status", title: "Warm git status", warmUp: untar + ";" + commit + "; sleep 1; git status; git status", work: sh(status)},
	{name: "untar", title: "Untar, until durable", warmUp: "ls", work: sh(untar), stored: files},
	{name: "commit", title: "git init, add, commit, until durable", warmUp: untar, work: sh(commit), stored: "cd tree; git fsck; git rev-parse HEAD:"},
	{name: "write-large", title: "Write 512 MiB, until durable", warmUp: "ls", work: sh("dd if=$FIXTURES/large/file of=file bs=1M"), stored: files},
	{name: "read-large", title: "Cold read of 512 MiB", seed: "large", work: sh("cksum large/file")},
	{name: "random-reads", title: "100,000 warm random reads of 4 KiB", seed: "large", warmUp: "cksum large/file", work: randomReads},
	{name: "rename-call", title: "Rename a listed directory of 1,000 files, until the call returns", seed: "many", warmUp: "ls -l many", work: rename},
	{name: "rename", title: "Rename a listed directory of 1,000 files, until durable", seed: "many", warmUp: "ls -l many", work: rename, stored: files},
	{name: "remove", title: "rm -rf of 1,000 listed files, until durable", seed: "many", warmUp: "ls -l many", work: sh("rm -rf many"), stored: files},
	{name: "start", title: "nerdctl run --rm --net none … true (disk is the stock runc shim)", container: true, work: start},
}

func sh(script string) func(*session) string {
	return func(s *session) string { return s.sh(s.dir, script) }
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

func rename(s *session) string {
	s.r.Check(os.Rename(s.dir+"/many", s.dir+"/renamed"))
	_, err := os.Stat(s.dir + "/renamed/file999")
	s.r.Check(err)
	return ""
}

func start(s *session) string {
	return s.r.Nerdctl(slices.Concat([]string{"run", "--rm", "--net", "none"}, s.runtime, []string{s.r.Busybox(), "true"})...).OK()
}

const largeSize = 512 << 20

func fixtures() string { return os.TempDir() + "/fixtures" }

// makeFixtures takes its tree from the Go distribution. Modes are made uniform, because not every peer keeps them.
func makeFixtures(t rig.T) {
	r := rig.New(t, rig.Options{})
	r.Check(os.Mkdir(fixtures(), 0o755))
	size := r.Sh(fixtures(), fmt.Sprintf(`
		mkdir tree large many
		cp -rL "$(go env GOROOT)"/src/{go,net,encoding,os,math,syscall,text,time,html,image,archive} tree
		chmod -R a-x,u=rwX,go=rX tree
		tar -cf tree.tar tree
		head -c %d /dev/urandom > large/file
		for i in {0..999}; do echo "file $i" > many/file$i; done
		echo "$(find tree -type f | wc -l) files, $(du -sm --apparent-size tree | cut -f1) MiB"`, largeSize)).OK()
	fmt.Printf("The tree has %s.\n", size)
}
