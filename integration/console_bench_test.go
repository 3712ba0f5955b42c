package integration

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	_ "modernc.org/sqlite" // to fill the ledger

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/browser"
)

// addOldRuns copies a finished run and its grant 100,000 times in the ledger of a grantd that is stopped.
func addOldRuns(r *rig.Rig, run string) {
	db, err := sql.Open("sqlite", rig.StateDir+"/grantd/ledger.db")
	r.Check(err)
	defer db.Close()
	const numbers = `WITH RECURSIVE n (i, id) AS (SELECT 1, printf('%020x', 1) UNION ALL SELECT i + 1, printf('%020x', i + 1) FROM n WHERE i < 100000) `
	for _, statement := range []string{
		`INSERT INTO grants (id, token, user_name, agent, created, expires)
			SELECT n.id, g.token, g.user_name, 'agent-' || i, g.created - i, 0 FROM n, runs r JOIN grants g ON g.id = r.grant_id WHERE r.id = $1`,
		`INSERT INTO lineage (grant_id, ancestor_id) SELECT id, id FROM n WHERE $1 <> ''`,
		`INSERT INTO runs (id, grant_id, caller, workspace, node, pod, parent, follows, info, implicit, notable, viewing, state, started, seen,
			ended, exit_facts, first_notice) SELECT n.id, n.id, caller, workspace, node, pod, parent, follows, info, implicit, notable, viewing,
			state, started - i, seen, ended, exit_facts, first_notice FROM n, runs WHERE runs.id = $1`,
		`INSERT INTO run_lists (list, name, started, run_id)
			SELECT list, iif(list = 'agent', 'agent-' || i, name), started - i, n.id FROM n, run_lists WHERE run_id = $1`,
	} {
		_, err := db.Exec(numbers+statement, run)
		r.Check(err)
	}
}

// BenchmarkConsole times views in Chromium, from a change of address until they are on the page, with 100,000 runs in the
// ledger and 20 ms added to each S3 request.
func BenchmarkConsole(b *testing.B) {
	r := rig.New(b, rig.Options{Timeout: time.Hour})
	run := func(script string, flags ...string) string {
		r.Sandbox(r.Mint(append(flags, "--write", "src")...), r.Busybox(), script).Run().OK()
		return lastRun(r).ID
	}
	const each = `for d in $(seq 50); do mkdir -p src/$d; for f in $(seq 100); do { seq 40; echo $d $f %s; seq 40; } > src/$d/$f; done; done`
	first := run(fmt.Sprintf(each, "first"))
	held := run(fmt.Sprintf(each, "held"), "--mode", "review")
	run(fmt.Sprintf(each, "forked"), "--fork", "f")
	r.Grantd.Stop()
	addOldRuns(r, first)
	r.Grantd.Start()
	r.Proxy.SetDelay(20 * time.Millisecond)
	tab := browser.Start(b, r)
	tab.Open(r.Grantfs("console").OK())
	tab.Shows("#viewer", "root")

	const visit = `location.hash = $0; while (!find("#view > *", $1)) await new Promise(requestAnimationFrame)`
	timeView := func(name, address, text string) {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				b.StopTimer()
				tab.For(b).Eval(visit, "/none", "404")
				b.StartTimer()
				tab.For(b).Eval(visit, strings.ReplaceAll(address, "PAGE", fmt.Sprint(i%100*50)), text)
			}
		})
	}
	timeView("inbox", "/inbox", "fork f")
	timeView("runs", "/runs", "agent-40")
	timeView("search-of-every-run", "/runs?text=agent-99999", "agent-99999")
	timeView("grants", "/grants", "Revoke")
	timeView("files", "/files?workspace="+rig.Workspace+"&path=src/1", "builder")
	timeView("5000-published-files", "/runs/"+first+"?from=PAGE", "of 5000")
	timeView("5000-held-files", "/runs/"+held+"?from=PAGE", "of 5000")
	timeView("5000-files-in-a-fork", "/fork?workspace="+rig.Workspace+"&fork=f&from=PAGE", "of 5000")

	b.Run("request-reaches-the-inbox", func(b *testing.B) {
		client, err := api.New(rig.GrantdSocket)
		r.Check(err)
		start := api.StartRequest{ID: api.NewID(), Token: r.Mint("--may-ask"), RunInfo: api.RunInfo{Kind: api.KindSandbox}}
		_, err = client.StartRun(b.Context(), start)
		r.Check(err)
		tab.For(b).Eval(visit, "/inbox", "fork f")
		for b.Loop() {
			ask := api.AskRequest{ID: api.NewID(), Scope: grant.Scope{Read: []string{"docs"}}}
			ask.Reason = ask.ID
			go func() { _, _ = client.As(start.ID).Ask(b.Context(), ask) }() // the denial below fails if this does
			tab.For(b).Eval(visit, "/inbox", ask.Reason)
			_, err := client.Deny(b.Context(), ask.ID, "")
			r.Check(err)
		}
	})

	b.Run("output-reaches-its-page", func(b *testing.B) {
		r := r.For(b)
		box := r.Sandbox(r.Mint(), r.Busybox(), "echo ready; cat", "--interactive").Start()
		box.Await("ready")
		address := "/runs/" + lastRun(r).ID
		tab.For(b).Eval(visit, address, "running")
		for b.Loop() {
			line := api.NewID()
			box.Send(line + "\n")
			tab.For(b).Eval(visit, address, line)
		}
		box.Wait().OK()
	})

	tab.Open(r.Command("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "grantfs", "console").Run().OK())
	tab.Shows("#viewer", "nobody")
	timeView("runs-of-a-user-who-sees-none", "/runs", "No run matches")
}
