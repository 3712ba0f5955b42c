package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestMCPFiles(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for name, test := range map[string]func(*testing.T, *rig.Rig){
		"changes": mcpChanges, "refusals": mcpRefusals, "bounds": mcpBounds, "races": mcpRaces, "review": mcpReview,
		"flood": mcpManyFileCalls, "fork": mcpFork,
	} {
		t.Run(name, func(t *testing.T) { test(t, r.For(t)) })
	}
}

func mcpFork(t *testing.T, r *rig.Rig) {
	r.Put("forked/f", "old\n")
	token := r.Mint("--write", "forked", "--fork", "mcp")
	a := serveGrant(t, token)
	file := a.call("read", toolArgs{"path": "forked/f"})
	a.call("edit", toolArgs{"path": "forked/f", "version": file.Version, "old": "old", "new": "new"})
	wantEqual(t, "the matches", fmt.Sprint(a.call("search", toolArgs{"pattern": "new"}).Matches), "[{forked/f 1}]")
	r.Check(a.Close())
	r.Grantfs("ws", "cat", "--grant", token, "forked/f").Prints("new")
	r.Holds("forked/f", "old\n")
}

func mcpChanges(t *testing.T, r *rig.Rig) {
	r.Put("src/main.c", "if (a < b && c) {\r\n\tTODO\r\n\tTODO\r\n}\r\n")
	r.Put("src/latin1.txt", "caf\xe9 old")
	a := serveGrant(t, r.Mint("--write", "src"))
	a.offers("delegate delete edit list? read? search? whoami? write")

	file := a.call("read", toolArgs{"path": "/workspace/src/main.c"})
	wantText(t, file.shown, "a < b && c")
	edit := toolArgs{"path": "src/main.c", "version": file.Version, "old": "TODO", "new": "done"}
	a.refused("edit", edit, "more than once", "set all")
	edit["all"] = true
	edited := a.call("edit", edit)
	r.Holds("src/main.c", "if (a < b && c) {\r\n\tdone\r\n\tdone\r\n}\r\n")
	a.refused("edit", edit, "not at that version", "read it")
	edit["version"] = edited.Version
	a.refused("edit", edit, "not in it")

	file = a.call("read", toolArgs{"path": "src/latin1.txt"})
	wantEqual(t, "bytes that are not UTF-8", file.Text+string(file.Base64), "caf\xe9 old")
	a.call("edit", toolArgs{"path": "src/latin1.txt", "version": file.Version, "old": "old", "new": "new"})
	r.Holds("src/latin1.txt", "caf\xe9 new")

	a.call("write", toolArgs{"path": "src/new/blob", "base64": []byte{0, 255}})
	r.Holds("src/new/blob", "\x00\xff")
	empty := a.call("write", toolArgs{"path": "src/empty", "text": ""})
	r.Holds("src/empty", "")
	a.call("delete", toolArgs{"path": "src/empty", "version": empty.Version})
	wantEqual(t, "the listing", fmt.Sprint(a.call("list", toolArgs{"path": "src"}).Entries), "[{src/latin1.txt  } {src/main.c  } {src/new/  }]")
	found := a.call("search", toolArgs{"pattern": "DONE", "glob": "*.c", "ignore_case": true})
	wantEqual(t, "the matches", fmt.Sprint(found.Matches), "[{src/main.c 2} {src/main.c 3}]")

	a.call("write", toolArgs{"path": "outputs/scores", "text": "a,1\n", "artifact_type": "text/csv"})
	a.refused("write", toolArgs{"path": "src/scores", "text": "a,1\n", "artifact_type": "text/csv"}, "output area")
	wantText(t, a.call("list", toolArgs{"artifacts": true}).shown, `"path":"outputs/scores"`, `"media_type":"text/csv"`, `"sha256"`)

	r.Check(a.Close())
	proof := lastReceipt(r)
	wantEvents(t, proof, "served src/main.c", "published src/main.c", "published outputs/scores", "deleted src/empty")
	wantEqual(t, "the run's status", proof.Run.Exit.Status(), 0)
}

func mcpRefusals(t *testing.T, r *rig.Rig) {
	for _, key := range []string{"open/a", "open/key.pem", "closed/a", "work/kept", "work/file"} {
		r.Put(key, "text")
	}
	r.Sh(r.TempDir(), "ln -s /etc/passwd link; grantfs ws import --workspace s3://demo . open").OK()
	a := serveGrant(t, r.Mint("--read", "open", "--deny", "*.pem", "--write", "work", "--protect", "kept"))
	a.refused("read", toolArgs{"path": "open/key.pem"}, "not found", "the deny pattern **/*.pem")
	a.refused("read", toolArgs{"path": "closed/a"}, "not found", "your user can mint with --read closed/a")
	a.refused("read", toolArgs{"path": "/etc/passwd"}, "not found")
	a.refused("read", toolArgs{"path": "open/../closed/a"}, `".."`)
	a.refused("read", toolArgs{"path": "open/absent"}, "the list tool")
	a.refused("read", toolArgs{"path": "open"}, "directory")
	a.refused("read", toolArgs{"path": "open/a", "length": -1}, "length")
	a.refused("read", toolArgs{"path": "open/a", "grant": "another"}, "grant")
	link := a.call("read", toolArgs{"path": "open/link"})
	wantEqual(t, "a link", link.Link+link.Text, "/etc/passwd")
	wantEqual(t, "the listing", fmt.Sprint(a.call("list", toolArgs{"path": "open"}).Entries), "[{open/a  } {open/link /etc/passwd }]")
	wantEqual(t, "the matches", fmt.Sprint(a.call("search", toolArgs{"pattern": "text"}).Matches), "[{open/a 1} {work/file 1} {work/kept 1}]")

	a.refused("write", toolArgs{"path": "open/a", "text": "x"}, "writes only under", "your user can mint with --write open")
	a.refused("write", toolArgs{"path": "work/.grantfs/x", "text": "x"}, "reserved")
	a.refused("write", toolArgs{"path": "work/file/below", "text": "x"}, "work/file")
	a.refused("write", toolArgs{"path": "work/none"}, "text or base64")
	a.refused("write", toolArgs{"path": ".", "text": "x"}, "whole workspace")
	a.refused("write", toolArgs{"path": "work/dir/", "text": "x"}, "names a directory")
	a.refused("delete", toolArgs{"path": "work/kept", "version": a.call("read", toolArgs{"path": "work/kept"}).Version}, "protect pattern")
	for _, version := range []string{"", "*", `"*"`, `""`, " ", "other", "a\nb"} {
		a.refused("write", toolArgs{"path": "work/file", "text": "x", "version": version}, "read it")
		a.refused("delete", toolArgs{"path": "work/file", "version": version}, "read it")
	}
	r.Holds("work/file", "text")
	wantEqual(t, "a write after all that", a.call("write", toolArgs{"path": "work/new", "text": "x"}).Outcome, "published")
	r.Check(a.Close())
	wantEvents(t, lastReceipt(r), "refused open/key.pem", "refused closed/a", "refused open/a", "refused work/kept", "!served open/key.pem",
		"served work/file", "called search text", "called list open", "called delete work/file")

	serveGrant(t, r.Mint("--read", "open", "--mode", "read-only")).offers("delegate list? read? search? whoami?")
	r.Grantfs("mcp", "--grant", "-").Exits(2, "standard input")
	r.Grantfs("mcp").Exits(2, "no grant")
}

func mcpBounds(t *testing.T, r *rig.Rig) {
	var text strings.Builder
	for i := range 9000 {
		fmt.Fprintf(&text, "行%d€€\n", i+1)
	}
	r.Put("big/text", text.String())
	const files = 180
	r.Sh(r.TempDir(), fmt.Sprintf("touch %s{1..%d}; grantfs ws import --workspace s3://demo . big/many", strings.Repeat("n", 200), files)).OK()
	a := serveGrant(t, r.Mint("--write", "big"))

	part := a.call("read", toolArgs{"path": "big/text", "length": 1 << 30})
	whole, parts := part.Text, 1
	for ; part.NextOffset > 0; parts++ {
		part = a.call("read", toolArgs{"path": "big/text", "offset": part.NextOffset, "version": part.Version})
		whole += part.Text
	}
	wantEqual(t, "the parts, joined", whole, text.String())
	wantEqual(t, "their number", parts, 4)
	wantEqual(t, "a line", a.call("read", toolArgs{"path": "big/text", "line": 8000, "length": 12}).Text, "行8000€")
	wantEqual(t, "a range within characters", a.call("read", toolArgs{"path": "big/text", "offset": 1, "length": 7}).Text, "1€")
	a.refused("read", toolArgs{"path": "big/text", "line": 10000}, "it ends at line")
	a.refused("read", toolArgs{"path": "big/text", "offset": 1 << 20}, "it has")
	a.refused("read", toolArgs{"path": "big/text", "offset": 1, "version": "older"}, "not at that version")
	a.refused("edit", toolArgs{"path": "big/text", "version": part.Version, "old": "€", "new": strings.Repeat("x", 1<<20), "all": true}, "limit of 8.0 MiB")

	first := a.call("list", toolArgs{"path": "big/many"})
	rest := a.call("list", toolArgs{"path": "big/many", "after": first.NextAfter})
	if all := slices.Compact(append(first.Entries, rest.Entries...)); first.NextAfter == "" || rest.NextAfter != "" || len(all) != files {
		t.Errorf("pages of %d and %d entries for %d files", len(first.Entries), len(rest.Entries), files)
	}
	if found := a.call("search", toolArgs{"pattern": "€"}); !found.Cut || len(found.Matches) == 0 || len(found.shown) > 34<<10 {
		t.Errorf("got %d matches in %d bytes, with cut %v", len(found.Matches), len(found.shown), found.Cut)
	}
}

func mcpManyFileCalls(t *testing.T, r *rig.Rig) {
	const calls, atOnce = 24, 8
	for i := range calls {
		r.Put(fmt.Sprint("flood/file", i), "text")
	}
	a := serveGrant(t, r.Mint("--read", "flood"))
	stall := r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Get), s3proxy.Key("flood/file"))
	var replies []<-chan toolReply
	for i := range calls {
		replies = append(replies, a.start(t.Context(), "read", toolArgs{"path": fmt.Sprint("flood/file", i)}))
	}
	r.Eventually("the first reads", func() bool { return stall.Hits() >= atOnce })
	for range 3 { // each takes as long as a read does to reach the store
		a.call("whoami", nil)
	}
	wantEqual(t, "the reads at work", stall.Hits(), atOnce)
	stall.Remove()
	for _, reply := range replies {
		wantEqual(t, "a read in its turn", (<-reply).Text, "text")
	}
}

// mcpRaces has callers, in one session and in two, add to one file at once.
func mcpRaces(t *testing.T, r *rig.Rig) {
	token := r.Mint("--write", "race")
	agents := []*mcpAgent{serveGrant(t, token), serveGrant(t, token)}
	r.Put("race/tally", "end")
	wantEqual(t, "the additions", raceToAdd(t, "race/tally", agents[0], agents[0], agents[1], agents[1]), "++++end")

	// Another tool writes the file between grantd's check and grantd's write.
	version := agents[0].call("read", toolArgs{"path": "race/tally"}).Version
	r.Proxy.Inject(s3proxy.Before(func() { r.Put("race/tally", "theirs") }), s3proxy.Is(s3proxy.Put), s3proxy.Key("race/tally"), s3proxy.Nth(1))
	agents[0].refused("write", toolArgs{"path": "race/tally", "text": "ours", "version": version}, "read it")
	r.Holds("race/tally", "theirs")
	wantEqual(t, "the next write", agents[0].call("write", toolArgs{"path": "race/next", "text": "x"}).Outcome, "published")
}

// raceToAdd has each agent put a + before "end", trying until it succeeds, and returns the file as the first then sees it.
func raceToAdd(t *testing.T, path string, agents ...*mcpAgent) string {
	for waiting := agents; len(waiting) > 0; {
		var replies []<-chan toolReply
		version := agents[0].call("read", toolArgs{"path": path}).Version
		for _, a := range waiting {
			replies = append(replies, a.start(t.Context(), "edit", toolArgs{"path": path, "version": version, "old": "end", "new": "+end"}))
		}
		var losers []*mcpAgent
		for i, reply := range replies {
			if (<-reply).failed {
				losers = append(losers, waiting[i])
			}
		}
		if len(losers) != len(waiting)-1 {
			t.Fatalf("%d of %d edits of one version failed", len(losers), len(waiting))
		}
		waiting = losers
	}
	return agents[0].call("read", toolArgs{"path": path}).Text
}

func mcpReview(t *testing.T, r *rig.Rig) {
	r.Put("draft/tally", "end")
	a := serveGrant(t, r.Mint("--write", "draft", "--mode", "review"))
	wantEqual(t, "the held additions", raceToAdd(t, "draft/tally", a, a, a), "+++end")
	wantEqual(t, "a new file", a.call("write", toolArgs{"path": "draft/new", "text": "needle"}).Outcome, "held")
	wantEqual(t, "the matches", fmt.Sprint(a.call("search", toolArgs{"pattern": "needle"}).Matches), "[{draft/new 1}]")
	run := a.call("whoami", nil).Run
	r.Check(a.Close())
	r.Holds("draft/tally", "end")
	wantEvents(t, lastReceipt(r), "held draft/tally", "held draft/new")
	r.Grantfs("runs", "apply", run).OK()
	r.Holds("draft/tally", "+++end")
}
