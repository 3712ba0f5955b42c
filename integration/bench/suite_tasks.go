package main

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// tasksRoot is made by integration/tools/tasks-rootfs.sh.
	tasksRoot    = "tasks"
	inContainers = "sandbox container"
	// tracked checks a repository and the files that it tracks.
	tracked = "cd project; git fsck; git log --format='%T %s'; git ls-files -z | xargs -0 cksum | cksum"
)

// A project is a public repository and the commands with which its developers work on it.
type project struct {
	name, title string
	// scratch has the patterns for its dependencies and for what it builds.
	scratch string
	// install, build and test print only what is the same in every run.
	install, build, test string
	// edit changes a source file that the build and the tests depend on.
	edit string
}

var node = project{
	name: "node", title: "Node (qs)", scratch: "node_modules dist",
	install: "npm install --offline --ignore-scripts --no-audit --no-fund --silent; find node_modules -type f | wc -l",
	build:   "mkdir -p dist; node_modules/.bin/browserify --standalone Qs lib/index.js -o dist/qs.js; cksum dist/qs.js",
	test:    "node_modules/.bin/tape 'test/**/*.js' | tail -5",
	edit:    "echo 'module.exports.edited = true;' >> lib/utils.js",
}

var projects = []project{
	{
		name: "go", title: "Go (Cobra)", scratch: ".modules bin",
		install: "export GOMODCACHE=$PWD/.modules GOFLAGS=-modcacherw; go mod download",
		build:   "go test -c -o bin/ ./...; ls bin",
		// The tests that are left out expect root to be refused a write.
		test: "bin/cobra.test -test.skip TestFail | tail -1; (cd doc; ../bin/doc.test | tail -1)",
		edit: "echo 'var Edited = true' >> cobra.go",
	},
	node,
	{
		name: "python", title: "Python (Jinja)", scratch: ".venv build dist __pycache__ *.egg-info .pytest_cache",
		install: `[ -d .venv ] || python3 -m venv .venv; . .venv/bin/activate
			export PIP_NO_INDEX=1 PIP_FIND_LINKS=/usr/share/python-wheels PIP_QUIET=1
			pip install attrs iniconfig markupsafe packaging pluggy pytest wheel`,
		build: "pip wheel --no-build-isolation --no-deps -w dist .; pip install --force-reinstall --no-deps dist/*.whl; ls dist",
		test:  "pytest -q -W ignore tests | sed -n '$s/ in .*//p'",
		edit:  "echo 'EDITED = True' >> src/jinja2/utils.py",
	}, {
		name: "rust", title: "Rust (tempfile)", scratch: "target",
		install: "export CARGO_NET_OFFLINE=true; cargo fetch -q; cksum Cargo.lock",
		build:   "cargo build -q",
		test:    "cargo test -q --tests | grep '^test result' | cut -d';' -f1,2",
		edit:    "echo 'pub const EDITED: bool = true;' >> src/lib.rs",
	},
}

// taskRows is whole tasks as an agent does them, and the parts of one that stay in scratch paths.
var taskRows = slices.Concat(wholeTasks(), []row{
	node.row(row{
		name: "scratch-install", title: "`npm install` into a scratch path", warmUp: node.checkOut(), script: steps(node.install),
		targets: []target{within(1.3, "container")},
	}),
	node.row(row{
		name: "scratch-build", title: "A build from and to scratch paths", warmUp: node.checkOut() + steps(node.install), script: steps(node.build),
		targets: []target{within(1.3, "container")},
	}),
})

func wholeTasks() (rows []row) {
	for _, p := range projects {
		cold := p.checkOut() + steps(p.install, p.build, p.test)
		rows = append(rows,
			p.row(row{
				name: p.name + "-cold", title: p.title + ": check out, install, build, test", warmUp: "ls", script: cold,
				stored: tracked, targets: []target{within(1.2, "container")},
			}),
			p.row(row{
				name: p.name + "-again", title: p.title + ": edit, install, build, test, commit", warmUp: cold,
				script: steps(p.edit, p.install, p.build, p.test, "git commit -qam Edit"),
				stored: tracked, targets: []target{within(1.2, "container")},
			}))
	}
	return rows
}

func (p project) checkOut() string {
	return fmt.Sprintf("git clone -q /opt/projects/%s.git project\n", p.name)
}

func steps(commands ...string) string { return "cd project\n" + strings.Join(commands, "\n") }

// row completes a row that works on the project.
func (p project) row(w row) row {
	w.peers, w.root = inContainers, tasksRoot
	w.scope = []string{"--write", "/", "--capture", "off"} // a capture comes after the clock has stopped
	for pattern := range strings.FieldsSeq(p.scratch) {
		w.scope = append(w.scope, "--scratch", pattern)
	}
	return w
}
