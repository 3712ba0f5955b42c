package integration

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestMCPAsTheManualShowsIt(t *testing.T) {
	r := rig.New(t, rig.Options{Files: map[string]string{"/etc/grantfs/coder.token": ""}})
	r.Put("src/a", "text")
	manualAlpine(r)
	r.Sh("/", manualTexts(r, "agents.md", "", "sh")[0]).OK()
	var settings struct {
		MCPServers map[string]struct {
			Command string
			Args    []string
		}
	}
	r.Check(json.Unmarshal([]byte(manualTexts(r, "agents.md", "", "json")[0]), &settings))
	server := settings.MCPServers["grantfs"]
	a := startMCP(t, append([]string{server.Command}, server.Args...)...)
	a.offers("ask delegate delete edit list? read? run search? whoami? write")
	a.call("run", toolArgs{"command": "cp src/a outputs"})
	wantEqual(t, "the command's output", a.call("read", toolArgs{"path": "outputs/a"}).Text, "text")
}

func TestPythonExampleAsTheManualShowsIt(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("src/a b.c", "int x;\n// TODO: café\n")
	r.Put("private/b.c", "// TODO: hidden\n")
	dir, script := r.TempDir(), manualTexts(r, "api.md", "From Python", "sh")[0]
	r.WriteFile(dir+"/todo.py", r.ReadFile(rig.Source()+"/docs/examples/todo.py"))
	const line = "src/a b.c:2: // TODO: café\n"

	r.Sh(dir, script).Prints("published 1")
	r.Holds("notes/todo.txt", line)
	r.Holds("outputs/todo.json", `{"count": 1}`)

	r.Proxy.Inject(s3proxy.Before(func() { r.Put("notes/todo.txt", "another writer's\n") }),
		s3proxy.Is(s3proxy.Put), s3proxy.Key("notes/todo.txt"), s3proxy.Nth(1))
	r.Sh(dir, script).Prints("published 1")
	r.Holds("notes/todo.txt", "another writer's\n"+line)

	r.Sh(dir, strings.Replace(script, "--write notes", "", 1)).Fails("cannot write notes/todo.txt", "mint with --write notes")
}
