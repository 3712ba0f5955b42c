package main

import (
	"context"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
)

const (
	withGit = "cli disk"
	// inWorkspace, followed by a script in quotes, runs that in a sandbox, and inFork in a sandbox of the fork f.
	inWorkspace = "grantfs run --workspace $WORKSPACE --write / $IMAGE -- bash -ec "
	inFork      = "grantfs run --workspace $WORKSPACE --write / --fork f $IMAGE -- bash -ec "
	newTree     = "cp -r $FIXTURES/tree .; cd tree; git init -qb main; git add .; git commit -qm tree\n"
	// editAll and editAllFirst change the last and the first line of nearly every Go file.
	editAll      = `find . -type f -name "*.go" -size +1 -print0 | xargs -0 sed -i "\$a// last"`
	editAllFirst = `find . -type f -name "*.go" -size +1 -print0 | xargs -0 sed -i "1i// first"`
	editOne      = "echo // last >> net/http/server.go"
	// sessionFiles is curl on the file calls of the session called box, which the name of a file completes.
	sessionFiles = `curl -sSf --fail-early --unix-socket ` + rig.ServiceSocket + ` -H "Authorization: Bearer $CREDENTIAL" `
	sessionURL   = "http://service/v1/sessions/box/envd/files?path=/workspace/"
)

// either is a script with one part for grantfs and another for the disk.
func either(ours, onDisk string) string {
	return "if [ $PEER = disk ]; then\n" + onDisk + "\nelse\n" + ours + "\nfi\n"
}

// featureRows sets merges, checkouts and the sandbox API beside what git and nerdctl do on a local disk.
var featureRows = slices.Concat([]row{
	merging("merge-one", "Merge a fork that changed one file", editOne, "true"),
	merging("merge-many", "Merge a fork in which both sides changed most of the tree", editAll, editAllFirst),
	merging("merge-large", "Merge a fork that added 128 MiB", "seq 16000000 > numbers", "true"),
	{
		name: "repo-first", title: "A first run with `--repo` on the tree; disk clones it", peers: withGit, warmUp: newTree,
		script: inClone("git log --format=%T"),
	}, {
		name: "repo-later", title: "A later run with `--repo`, with `git status`", peers: withGit, warmUp: newTree + "cd ..;" + inClone("true"),
		script: "(cd tree; " + editOne + "; git commit -qam edit);" + inClone("git status --short; git log --format=%T"),
	},
	pulling("pull-one", "Pull a commit of one file; disk fetches it", editOne),
	pulling("pull-many", "Pull a commit of most of the tree", editAll),
	pulling("pull-large", "Pull a commit of 128 MiB of text", "seq 16000000 > numbers"),
}, sessionRows)

// merging is a row in which the fork or branch has run one script in the tree, and the workspace another.
func merging(name, title, theirs, ours string) row {
	return row{
		name: name, title: title, peers: withGit,
		warmUp: either(
			"grantfs ws import --workspace $WORKSPACE $FIXTURES/tree tree;"+inFork+"'cd tree;"+theirs+"';"+inWorkspace+"'cd tree;"+ours+"'",
			newTree+"git switch -qc f;"+theirs+"; git add .; git commit -qm theirs; git switch -q main;"+ours+"; git commit -qam ours --allow-empty"),
		script: either("grantfs fork merge --workspace $WORKSPACE f >&2", "git -C tree merge -q --no-edit f >&2"),
		stored: "cd tree; rm -rf .git;" + files,
	}
}

// inClone runs a script in a container that has its own copy of the repository called tree.
func inClone(script string) string {
	return either("grantfs run --repo tree --workspace $WORKSPACE --write / $IMAGE -- bash -ec '"+script+"'",
		"copy=$(mktemp -dp .); git clone -q tree $copy; nerdctl run --rm --net none -v $PWD/$copy:/workspace -w /workspace $IMAGE bash -ec '"+script+"'")
}

func pulling(name, title, change string) row {
	work := change + "; git add .; git commit -qm work"
	return row{
		name: name, title: title, peers: withGit,
		warmUp: newTree + either(
			"grantfs run --grant $(grantfs grant mint --repo . --workspace $WORKSPACE --agent "+rig.Agent+" --write /) $IMAGE -- bash -ec '"+work+"'",
			"git clone -q . ../copy; cd ../copy;"+work),
		script: "cd tree;" + either("grantfs runs pull last --branch work >&2", "git fetch -q ../copy main:work") + "git rev-parse work:",
	}
}

var sessionRows = []row{
	inSession(row{name: "api-put-many", title: "Write 1,000 small files to a session, in turn; disk runs tar in it"},
		"cd $FIXTURES/many; printf '%s\\n' * | sed 's|.*|upload-file &\\nurl "+sessionURL+"&\\noutput /dev/null|' | "+sessionFiles+"-X POST -K -",
		"tar -cC $FIXTURES/many . | nerdctl exec -i box tar -xC /workspace", "", "cat * | cksum"),
	inSession(row{name: "api-get-many", title: "Read 1,000 small files from a session, in turn"},
		sessionFiles+"'"+sessionURL+"[1-1000]' | cksum", "nerdctl exec box sh -c 'cd /workspace; cat $(seq 1000)' | cksum",
		"for i in {1..1000}; do echo $i > $i; done", ""),
	inSession(row{name: "api-put-large", title: "Write 512 MiB to a session"},
		sessionFiles+"-X POST -T $FIXTURES/large/file -o /dev/null "+sessionURL+"file",
		"nerdctl exec -i box sh -c 'cat > /workspace/file' < $FIXTURES/large/file", "", "cksum file; rm file"),
	inSession(row{name: "api-get-large", title: "Read 512 MiB from a session"},
		sessionFiles+sessionURL+"file | cksum", "nerdctl exec box cat /workspace/file | cksum", "yes | head -c 512M > file", "rm file"),
	inSession(row{name: "api-output-large", title: "A command in a session that prints 512 MiB"},
		"grantfs exec box -- head -c 512M /dev/zero | cksum", "nerdctl exec box head -c 512M /dev/zero | cksum", "", ""),
	inSession(row{name: "api-input-large", title: "A command in a session that reads 512 MiB"},
		"grantfs exec -i box -- cksum < $FIXTURES/large/file", "nerdctl exec -i box cksum < $FIXTURES/large/file", "", ""),
}

// inSession completes a row that works on a running session or container. before and after run in it, off the clock.
func inSession(w row, ours, onDisk, before, after string) row {
	inside := func(script string) string {
		return either("grantfs exec box -- bash -c '"+script+"'", "nerdctl exec box bash -c '"+script+"'")
	}
	w.peers, w.script, w.exported = withGit, either(ours, onDisk), inside(after)
	w.warmUp = either("grantfs run -d --name box --workspace $WORKSPACE --write / $IMAGE",
		"nerdctl run -d --name box --net none -v $PWD:/workspace -w /workspace $IMAGE sleep infinity") + inside(before)
	return w
}

// openCLI is for scripts that call grantfs as root, with the sandbox service running.
func openCLI(s *session) {
	service := s.r.Serve()
	grantd, err := api.New(rig.GrantdSocket)
	s.r.Check(err)
	caller, err := grantd.Credential(context.Background(), time.Hour)
	s.r.Check(err)
	s.server, s.env = service.PID(), []string{"WORKSPACE=" + rig.Workspace, "CREDENTIAL=" + caller.Credential}
	s.close = func() {
		s.r.Grantfs("stop", "box") // most rows have no session
		service.Stop()
		s.r.Eventually("the sandboxes to end", func() bool { return len(s.r.Shims()) == 0 })
	}
}
