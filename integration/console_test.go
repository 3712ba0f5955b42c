package integration

import (
	"encoding/json"
	"flag"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/browser"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

var screenshots = flag.String("screenshots", "", "save screenshots of the console in this `directory`")

const (
	hostileReason = "</blockquote><script>document.title='taken'</script><img src=x onerror=alert(1)>\x1b[2J\u202egnp.exe"
	hostileFile   = "src/\"><img src=x onerror=alert(1)>\r\n%41+\u202e.txt"
	// shownReason and shownFile are those as the console has to show them.
	shownReason = `</blockquote><script>document.title='taken'</script><img src=x onerror=alert(1)>\x1b[2J\u202egnp.exe`
	shownFile   = `src/"><img src=x onerror=alert(1)>\r\n%41+\u202e.txt`

	modelCall     = `wget -Y off -qO /dev/null --post-data '{"model": "gpt-mock", "messages": []}' "$OPENAI_BASE_URL/chat/completions"`
	consoleConfig = "host = localhost\nport = 8080\nworkers = 2\ntimeout = 30\n"
)

// consoleAgents are the ten sandboxes, by agent. Each script goes on after `pause` once it is sent a line.
var consoleAgents = map[string]struct{ task, flags, script string }{
	"writer":  {"Write the release notes", "--may-ask --read src", `pause; grantfs ask --wait 1h --read docs --write notes --reason "I need the style guide, and a place for notes."; cat docs/guide.md`},
	"fetcher": {"Update the dependencies", "--may-ask", `pause; grantfs ask --wait 1h --egress packages.example.test --ttl 3h --reason "The build needs two more packages."`},
	"prober":  {"Look around", "--may-ask", `pause; grantfs ask --wait 1h --read secrets --reason "$REASON"`},
	"tester":  {"Run the tests", "--may-ask", `pause; grantfs ask --wait 1h --read testdata --reason "The tests read their fixtures from there."`},
	"tuner": {"Make the server handle more load", "--mode review --write src", `sed -i 's/workers = 2/workers = 8/' src/app.conf; echo '<b>bold</b>' > "$FILE"
		echo draft > src/draft.txt; echo kept > src/kept.txt; grantfs sync; pause; date > /tmp/note`},
	"linter": {"Lint the tree", "--mode review --write lint", `echo clean > lint/report; grantfs sync; pause`},
	"api":    {"Add the orders endpoint", "--fork api --write src", `echo 'api first' > src/routes; echo api > src/api.go; echo debug > src/debug.log; grantfs sync; pause`},
	"docs":   {"Document the routes", "--fork docs --write src", `echo 'docs first' > src/routes; grantfs sync; pause`},
	"builder": {"Build <main>, and test it", "--write build --read src --egress mirror.example.test --model " + modelmock.GPT + " --budget 0.50", `echo 'compiling <main>'; pause
		printf '\033[32mlinked\033[0m\n'; echo oops > src/new || true; echo binary > build/app; grantfs sync
		wget -qO /dev/null http://mirror.example.test/none || true; ` + modelCall + `; pause
		printf '%s\n' '{"type": "result", "result": "Built the <app>.\nAll 12 tests pass."}'`},
	"idler": {"Wait", "--read src --ttl 30m", `pause`},
}

// consoleTest is a signed-in browser, and the sandboxes that it oversees.
type consoleTest struct {
	*browser.Tab
	t     *testing.T
	r     *rig.Rig
	base  string
	boxes map[string]*rig.Process
}

func TestConsole(t *testing.T) {
	models := modelmock.Start()
	t.Cleanup(models.Close)
	// Some sandboxes last for the whole test, which on a busy machine is longer than the rig allows by default.
	const timeout = 15 * time.Minute
	r := rig.New(t, rig.Options{
		Grantd: models.Config(), Node: "egress_addresses: [127.0.0.2/32]", Timeout: timeout,
		Files: map[string]string{"/etc/hosts": "127.0.0.1 localhost\n127.0.0.2 mirror.example.test\n", "/etc/resolv.conf": ""},
	})
	mirror, err := net.Listen("tcp", "127.0.0.2:80")
	r.Check(err)
	defer mirror.Close()
	go func() { _ = http.Serve(mirror, http.NotFoundHandler()) }() // it ends with the test
	r.Sh("/", "echo dummy-key | grantfs secret set "+modelmock.Secret+" --platform --internal").OK()
	for path, text := range map[string]string{"src/app.conf": consoleConfig, "src/routes": "none\n", "docs/guide.md": "Be brief.\n"} {
		r.Put(path, text)
	}
	const program = "#!/bin/sh -e\npause() { echo paused >&2; read line; }; eval \"$SCRIPT\""
	boxes, image := map[string]*rig.Process{}, r.Import(rig.Image{Name: "agent", Files: map[string]string{"bin/agent": program}})
	for agent, a := range consoleAgents {
		box := r.Command(slices.Concat([]string{"grantfs", "run", "-i", "--workspace", rig.Workspace, "--agent", agent},
			strings.Fields(a.flags), []string{"-e", "REASON=" + hostileReason, "-e", "FILE=" + hostileFile, "-e", "SCRIPT=" + a.script, image, "--", "agent", a.task})...)
		box.Timeout = timeout
		boxes[agent] = box.Start()
	}
	tab := browser.Start(t, r)
	for _, box := range boxes {
		box.Await("paused\n")
	}
	link := r.Grantfs("console").OK()
	base, _, _ := strings.Cut(link, "#")
	tab.Open(link)
	tab.Shows("#viewer", "root")

	// Each job begins where the one before it ended.
	for _, job := range []struct {
		name string
		do   func(consoleTest)
	}{
		{"requests", consoleTest.requests}, {"a live run", consoleTest.liveRun}, {"held changes", consoleTest.heldChanges},
		{"forks", consoleTest.forks}, {"grants", consoleTest.grants}, {"files", consoleTest.files}, {"search and undo", consoleTest.searchAndUndo},
	} {
		if !t.Run(job.name, func(t *testing.T) { job.do(consoleTest{tab.For(t), t, r.For(t), base, boxes}) }) {
			return
		}
	}
}

func (c consoleTest) runOf(agent string) (run api.Run) {
	c.t.Helper()
	var runs []api.Run
	c.r.Check(json.Unmarshal([]byte(c.r.Grantfs("runs", "ls", "--json", "--agent", agent).OK()), &runs))
	return runs[0]
}

// end lets a sandbox that is at its last pause finish.
func (c consoleTest) end(agent string) {
	c.t.Helper()
	c.boxes[agent].Send("\n")
	c.boxes[agent].Wait().OK()
}

// goTo presses the key of a view.
func (c consoleTest) goTo(key string) {
	c.t.Helper()
	c.Shows("#viewer", "root")
	c.Keys(key)
}

func (c consoleTest) confirm(caption string) {
	c.t.Helper()
	c.Press("dialog[open]", "", caption)
}

// inspect checks that the view has no element that an agent's text could have made, and that it fits a phone.
func (c consoleTest) inspect(name string) {
	c.t.Helper()
	c.Eval(`find("[data-dismiss]")?.click()`)
	wantEqual(c.t, "foreign elements", c.Eval(`return document.querySelectorAll("body img, body script, [onerror]").length`), "0")
	backgrounds := map[string]bool{}
	for _, screen := range []struct {
		width  int64
		scheme string
	}{{360, "dark"}, {1280, "light"}} {
		c.Screen(screen.width, 760, screen.scheme)
		c.Until(`return document.documentElement.scrollWidth <= innerWidth && matchMedia("(prefers-color-scheme: " + $0).matches`, screen.scheme)
		backgrounds[c.Eval(`return getComputedStyle(document.body).backgroundColor`)] = true
		if *screenshots != "" {
			c.Until(`return !find("[aria-disabled]")`)
			c.Screenshot(filepath.Join(*screenshots, name+"-"+screen.scheme+".png"))
		}
	}
	wantEqual(c.t, "backgrounds in light and dark", len(backgrounds), 2)
}

func (c consoleTest) requests() {
	c.Shows("#requests", "No agent is waiting")
	for _, agent := range []string{"writer", "fetcher", "prober", "tester"} {
		c.boxes[agent].Send("\n")
		c.Shows("#requests .item", agent)
	}
	c.Shows("#waiting", "8")
	c.Shows(".gains", "+ readdocs", "+ writenotes published without review", "+ reachpackages.example.test", "+ last3h")
	c.Shows(".said", shownReason)
	c.inspect("inbox")

	c.Press(".item", "writer", "Approve")
	c.boxes["writer"].Wait().Prints("Be brief.")
	c.Lacks(".item", "writer")

	// Enter in the answer decides nothing, and what was typed and ticked outlasts the updates.
	c.Tick(".item", "fetcher")
	c.Tick(".item", "prober")
	c.Fill("[name=answer]", "use what is vendored")
	c.Keys(kb.Enter)
	c.end("linter")
	c.Shows("#work .item", "exit 0")
	c.Press("#requests", "", "Deny selected")
	c.boxes["fetcher"].Wait().Fails("denied", "use what is vendored")
	c.boxes["prober"].Wait().Fails("denied")

	c.Lacks(".item", "prober")
	c.Lacks(".item", "fetcher")
	c.Eval(`find("#view").focus()`)
	c.Keys("jx" + kb.Tab)
	c.Until(`return find("#requests .item input").checked`)
	c.r.Eventually("Tab to reach the button", func() bool {
		reached := c.Eval(`return document.activeElement.textContent`) == "Approve"
		if !reached {
			c.Keys(kb.Tab)
		}
		return reached
	})
	c.Until(`return !document.activeElement.ariaDisabled && !find("#outcome[aria-busy]")`)
	c.Keys(kb.Enter)
	c.boxes["tester"].Wait().OK()
	c.r.Sh("/", `grantfs requests ls --all | grep -Eo '(approved|denied) by root' | sort | uniq -c | xargs`).Prints("2 approved by root 2 denied by root")
}

func (c consoleTest) liveRun() {
	c.goTo("2")
	c.Press("#runs tr", "builder", "run "+c.runOf("builder").ID[:8])
	c.Shows("#status", "running")
	c.Shows("#output", "compiling <main>")
	c.boxes["builder"].Send("\n")
	c.Shows("#output", "\nlinked\n")
	c.Shows("#changes", "build/app", "+binary")
	c.Shows("#refusals", "src/new")
	c.Shows("#spend", modelmock.GPT, "$0.002")
	c.Shows("#reach", "mirror.example.test:80")
	parent := c.r.Grantfs("grant", "extend", c.runOf("builder").Grant, "--ttl", "2h").OK()
	child := c.r.Grantfs("grant", "delegate", parent, "--agent", "helper", "--model", modelmock.GPT).OK()
	c.r.Grantfs("run", "--grant", child, c.r.Busybox(), "--", "sh", "-ec", modelCall).OK()
	c.Shows("#delegation li li", "helper", "exit 0")
	c.Shows("#spend", "$0.002 of the grant's $0.50", "$0.004 with the grant's other runs and its descendants")
	c.goTo("3")
	c.Shows("#grants li", "$0.496 of $0.50 left")
	c.Eval(`history.back()`)
	c.Shows("#status", "running")
	c.end("builder")
	c.Shows("#answer", "Built the <app>.\nAll 12 tests pass.")
	c.Shows("#receipt", "receipt verified")
	c.inspect("run")
}

func (c consoleTest) heldChanges() {
	c.r.Put("src/app.conf", strings.Replace(consoleConfig, "workers = 2", "workers = 4", 1))
	c.end("tuner")
	c.goTo("1")
	c.Press("#work .item", "tuner", "Review")
	c.Shows(".change", shownFile, "+<b>bold</b>")
	c.Shows(".toolbar + .change", "src/app.conf held conflict", "+workers = 8")
	c.Shows("#captures", "fs/tmp/note")
	wantEqual(c.t, "the order of sections", c.Eval(`return [...document.querySelectorAll("#output, #changes, #refusals, #captures")].map((e) => e.id)`),
		"output,changes,refusals,captures")
	c.inspect("held")

	c.Press("#changes", "", "Apply selected")
	c.Shows("#outcome .bad", "nothing is selected")
	c.Tick(".change", "onerror")
	c.Press("#changes", "", "Apply selected")
	c.Shows(".change", shownFile+" published")
	c.r.Holds(hostileFile, "<b>bold</b>\n")

	c.Tick(".change", "draft.txt")
	c.Press("#changes", "", "Discard selected")
	c.confirm("Discard selected")
	c.Lacks(".change", "draft.txt")

	c.Press("#changes", "", "Apply all")
	c.Shows("#outcome .bad", `"src/app.conf": conflict`, "Replace newer versions")
	c.Tick("#force", "")
	c.Press("#changes", "", "Apply all")
	c.Shows("#status", "applied")
	c.r.Holds("src/app.conf", strings.Replace(consoleConfig, "workers = 2", "workers = 8", 1))
	c.r.Holds("src/kept.txt", "kept\n")
	if _, applied := c.r.Lookup("src/draft.txt"); applied {
		c.t.Error("a discarded file was applied")
	}
	wantText(c.t, c.r.Grantfs("runs", "explain", c.runOf("tuner").ID, "src/draft.txt").OK(), "discarded", "by root")
}

func (c consoleTest) forks() {
	c.end("api")
	c.end("docs")
	c.goTo("1")
	c.Press("#work .item", "fork api", "Review")
	c.Shows(".change", "+api first")
	c.Tick(".change", "debug.log")
	c.Press("#changes", "", "Merge without selected")
	c.confirm("Merge without selected")
	c.Shows("#changes", "There is no change")
	c.r.Holds("src/api.go", "api\n")
	if _, merged := c.r.Lookup("src/debug.log"); merged {
		c.t.Error("a file that was left out was merged")
	}

	c.goTo("1")
	c.Press("#work .item", "fork docs", "Review")
	c.Shows(".change", "src/routes held conflict")
	c.goTo("1")
	c.Tick("#work .toolbar", "")
	c.Press("#work", "", "Merge selected")
	c.Shows("#outcome", "Applied", "1 conflict, so nothing was merged")
	c.r.Holds("lint/report", "clean\n")
	c.r.Holds("src/routes", "api first\n")
	if *screenshots != "" {
		c.Screenshot(filepath.Join(*screenshots, "conflict.png"))
	}
	c.Press("#outcome", "src/routes", "Take the fork's")
	c.Press("#outcome", "", "Merge with these choices")
	c.Shows("#work", "Nothing waits")
	c.r.Holds("src/routes", "docs first\n")

	c.Open(c.base + "#/fork?workspace=" + rig.Workspace + "&fork=docs")
	c.Press("#changes", "", "Discard the fork")
	c.confirm("Discard the fork")
	c.Shows("#outcome", "Removed fork docs")
	c.r.Sh("/", "grantfs fork ls --workspace "+rig.Workspace+" | cut -d' ' -f1 | xargs").Prints("FORK api")
}

func (c consoleTest) grants() {
	idler := "#grant-" + c.runOf("idler").Grant
	c.goTo("3")
	c.Shows(idler, "running")
	c.inspect("grants")
	c.Fill(idler+" [name=ttl]", "soon")
	c.Keys(kb.Enter)
	c.Press(idler, "", "Extend")
	c.Shows("#outcome .bad", "soon")
	c.Fill(idler+" [name=ttl]", "5h30m")
	c.Press(idler, "", "Extend")
	c.Shows(idler+" .tag", "5h")

	c.Press(idler, "", "Revoke")
	c.confirm("Cancel")
	c.Press(idler, "", "Revoke")
	c.confirm("Revoke")
	c.Lacks(idler, "")
	c.boxes["idler"].Wait().Fails("revoked")
	c.r.Sh("/", "grantfs grant ls --all | grep idler | grep -o 'revoked by .*'").Prints("revoked by root")
}

func (c consoleTest) files() {
	c.goTo("4")
	c.Press("#view", "", rig.Workspace)
	c.Press("#listing", "", "src/")
	c.Shows("#listing tr", "kept.txt", "applying run "+c.runOf("tuner").ID[:8])
	c.inspect("files")
	c.Press("#listing", "", strings.TrimPrefix(shownFile, "src/"))
	c.Shows(".content", "<b>bold</b>")
	c.Open(c.base + "#/files?workspace=" + rig.Workspace + "&path=build")
	c.Shows("#listing tr", "builder run "+c.runOf("builder").ID[:8])
	c.r.Sh("/", "echo new | grantfs ws put --workspace "+rig.Workspace+" --agent uploader build/later").OK()
	c.Shows("#listing tr", "uploader")
	c.Open(c.base + "#/files?workspace=" + rig.Workspace + "&path=docs")
	c.Shows("#listing tr", "something other than grantfs")
}

func (c consoleTest) searchAndUndo() {
	c.goTo("2")
	c.Shows("#runs", "idler")
	c.inspect("runs")
	c.Keys("/")
	wantEqual(c.t, "the focused field", c.Eval(`return document.activeElement.name`), "text")
	c.Fill("[name=text]", "<MAIN> test")
	c.Keys(kb.Enter)
	c.Until(`return document.querySelectorAll("#runs [data-row]").length === 1`)
	c.Keys("j" + kb.Enter)
	c.Press("#changes", "build/app", "Undo all")
	c.confirm("Undo all")
	c.Shows("#outcome", "Undid")
	if _, stays := c.r.Lookup("build/app"); stays {
		c.t.Error("build/app is there after the undo")
	}
	c.Press("#nav", "", "Sign out")
	c.Shows("#sign-in", "grantfs console")
}
