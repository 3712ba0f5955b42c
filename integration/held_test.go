package integration

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestSecondOfTwoWritersIsHeldUntilSomeoneDecides(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("src/plan.txt", "one\n")
	first := r.Mount("--grant", r.Mint("--write", "src", "--agent", "first"))
	second := r.Mount("--grant", r.Mint("--write", "src", "--agent", "second"))
	second.Sh("echo second >> src/plan.txt; echo note > src/note.txt; echo junk > src/junk.txt").OK()
	r.Eventually("the live run shows its staged change", func() bool {
		return strings.HasPrefix(r.Grantfs("runs", "explain", "last", "src/plan.txt").OK(), "src/plan.txt: staged")
	})
	wantText(t, r.Grantfs("runs", "show", "last").OK(), "running", "staged (3 paths)")

	first.Sh("echo first >> src/plan.txt").OK()
	first.Unmount().Exits(0, "published", "src/plan.txt")
	second.Unmount().Exits(75, "held", "src/plan.txt", "grantfs runs diff")
	r.Holds("src/plan.txt", "one\nfirst\n")

	wantText(t, r.Grantfs("runs", "explain", "last", "src/plan.txt").OK(), "src/plan.txt: held")
	diff := r.Grantfs("runs", "diff", "last").Exits(0, "has to merge: src/plan.txt")
	wantText(t, diff.Stdout, "@@ -1 +1,2 @@\n one\n+second\n", "+note\n", "+junk\n")

	r.Grantfs("runs", "apply", "last").Fails("src/plan.txt", "--force")
	if keys := r.Keys("src/"); len(keys) != 1 {
		t.Fatalf("a refused apply published something: %q", keys)
	}
	r.Grantfs("runs", "discard", "last", "src/junk.txt").Prints("discarded src/junk.txt")
	r.Grantfs("runs", "apply", "last", "--force").Prints("applied src/note.txt\napplied src/plan.txt")
	r.Holds("src/plan.txt", "one\nsecond\n")
	r.Holds("src/note.txt", "note\n")
	if _, found := r.Lookup("src/junk.txt"); found {
		t.Error("a discarded change was published")
	}
	r.Grantfs("runs", "diff", "last").Exits(0, "2 published, 0 held")
}

func TestReviewModeHoldsASandboxsChangesForSomeoneElse(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("src/old.txt", "old\n")
	r.Put("src/build.sh", "make\n")
	r.Put("outputs/report", "unseen\n")
	token := r.Mint("--write", "src", "--mode", "review")
	r.Sandbox(token, r.Busybox(), `mv src/old.txt src/new.txt; chmod +x src/build.sh; ln -s new.txt src/link
		echo fresh > outputs/report`).Run().OK()
	r.Holds("src/old.txt", "old\n")

	wantText(t, r.Grantfs("runs", "diff", "last").OK(),
		"-unseen\n+fresh\n", // which the reviewer may read, though the run could not
		"b/src/build.sh\nold mode 100644\nnew mode 100755\ndiff",
		"b/src/link\nnew file mode 120000\n",
		"+++ b/src/new.txt\n@@ -0,0 +1 @@\n+old\n",
		"b/src/old.txt\ndeleted file mode 100644\n")

	for _, own := range []string{token, r.Mint("--write", "/")} {
		r.Grantfs("runs", "apply", "last", "--grant", own).Fails()
		r.Grantfs("runs", "discard", "last", "--grant", own).Fails()
	}
	r.Holds("src/old.txt", "old\n")

	r.Grantfs("runs", "apply", "last", "--grant", r.Mint("--write", "src", "--write", "outputs", "--agent", "reviewer")).OK()
	r.Grantfs("ws", "ls", "--workspace", rig.Workspace, "src").Prints("src/build.sh\nsrc/link\nsrc/new.txt")
	r.Holds("src/new.txt", "old\n")
	wantText(t, r.Grantfs("ws", "ls", "--workspace", rig.Workspace, "-l", "src/build.sh").OK(), "-rwxr-xr-x")
}

func TestExplainAccountsForEachPathOfASandbox(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("src/main.go", "package main\n")
	r.Put("src/key.pem", "secret\n")
	token := r.Mint("--read", "src", "--deny", "*.pem")
	r.Sandbox(token, r.Busybox(), `cat src/main.go > outputs/copy; echo note > /tmp/note; echo pem > /tmp/made.pem
		mkdir /root/.ssh; echo key > /root/.ssh/id_rsa; ! cat src/key.pem; ! touch src/new.go`).Run().OK()
	for path, want := range map[string][]string{
		"outputs/copy":           {": published", "s3://demo/outputs/copy"},
		"/workspace/src/main.go": {": read"},
		"src/key.pem":            {": refused", "deny pattern"},
		"src/new.go":             {": refused", "--write src"},
		"src/other.go":           {": untouched", "may read"},
		"/tmp/note":              {": captured", "/fs/tmp/note"},
		"/tmp/made.pem":          {": held"},
		"/root/.ssh/id_rsa":      {": skipped", "credential"},
	} {
		wantText(t, r.Grantfs("runs", "explain", "last", path).OK(), want...)
	}
	wantText(t, r.Grantfs("runs", "diff", "last", "outputs/rootfs/"+lastRun(r).ID).OK(), "/fs/tmp/made.pem", "+pem")
	narrow := r.Mint("--read", "**", "--deny", "*.pem", "--agent", "reviewer")
	if diff := r.Grantfs("runs", "diff", "last", "--json", "--grant", narrow).OK(); strings.Contains(diff, "pem") || !strings.Contains(diff, "+package main") {
		t.Errorf("a reviewer who may not read *.pem gets this diff:\n%s", diff)
	}
}

func TestSummaryNamesHeldDirectories(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("src/old/file", "x")
	r.Put("src/swapped", "x")
	m := r.Mount("--grant", r.Mint("--write", "src", "--mode", "review"))
	m.Sh("cd src; mkdir empty later; rm -r old swapped; mkdir swapped; grantfs sync; echo x > later/file").OK()
	m.Unmount().Exits(0, "held", "src/empty/")
	id := lastRun(r).ID

	wantText(t, r.Grantfs("runs", "show", id).OK(), "  src/empty/  (", "  src/old/  (", "  src/swapped  (", "  src/swapped/  (")
	r.Grantfs("runs", "discard", id, "src/empty").OK()
	r.Grantfs("runs", "apply", id).OK()
	shown := r.Grantfs("runs", "show", id).OK()
	wantText(t, shown, "discarded (1 path)\n  src/empty/")
	if strings.Contains(shown, "\nheld (") {
		t.Errorf("a settled change is still shown as held:\n%s", shown)
	}
	r.Sh(r.TempDir(), "grantfs receipt get "+id+" > receipt; grantfs receipt verify receipt").OK()
}
