package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) != "grantfs" {
		isolate.Enter()
	}
	testscript.Main(m, map[string]func(){"grantfs": main})
}

type grantdKey struct{}

// TestTranscripts runs each script in testdata against a grantd and an S3 server of its own. $WS is an empty workspace.
func TestTranscripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			tb, ok := env.T().(testing.TB)
			if !ok {
				return errors.New("testscript no longer wraps a testing.TB")
			}
			d := grantdtest.Start(tb)
			env.Values[grantdKey{}] = d
			env.Setenv("GRANTD_ADDR", d.Node.Grantd)
			env.Setenv("WS", d.Workspace.String())
			// What transfers remember must not reach the machine's own state directory.
			node := filepath.Join(tb.TempDir(), "node.yaml")
			env.Setenv("GRANTFS_NODE_CONFIG", node)
			return os.WriteFile(node, []byte("state_dir: state\n"), 0o644)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "keep": keep, "s3put": s3put, "s3get": s3get, "ask": ask, "browse": browse,
		},
	})
}

// exits STATUS COMMAND... runs a command and requires that exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("want exit status %s, got %v", args[0], err)
	}
}

// keep NAME puts the last command's standard output in an environment variable.
func keep(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}

func grantdOf(ts *testscript.TestScript) *grantdtest.Daemon {
	d, _ := ts.Value(grantdKey{}).(*grantdtest.Daemon)
	return d
}

// s3put PATH TEXT writes an object as another tool would. TEXT gets a newline, and PATH may have Go escapes.
func s3put(ts *testscript.TestScript, _ bool, args []string) {
	path, err := strconv.Unquote(`"` + args[0] + `"`)
	ts.Check(err)
	grantdOf(ts).Put(path, args[1]+"\n")
}

// s3get PATH prints an object as a plain S3 client reads it. With !, it requires that there is none.
func s3get(ts *testscript.TestScript, absent bool, args []string) {
	content, found := grantdOf(ts).Get(args[0])
	if found == absent {
		ts.Fatalf("%s exists: %v", args[0], found)
	}
	fmt.Fprint(ts.Stdout(), content)
}

// ask TOKEN GLOB REASON starts a run that asks to read more, and prints the request's id once it is pending. REASON may
// have Go escapes.
func ask(ts *testscript.TestScript, _ bool, args []string) {
	d := grantdOf(ts)
	reason, err := strconv.Unquote(`"` + args[2] + `"`)
	ts.Check(err)
	run, req := d.Run(args[0]), api.AskRequest{ID: api.NewID(), Scope: grant.Scope{Read: args[1:2]}, Reason: reason}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	ts.Defer(cancel)
	go func() {
		_, _ = run.Ask(ctx, req) // the script looks at the outcome through the command line
		cancel()
	}()
	for {
		pending, err := d.Client.Requests(ctx, false)
		ts.Check(err)
		if len(pending) > 0 && pending[0].ID == req.ID {
			fmt.Fprintln(ts.Stdout(), req.ID)
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}
