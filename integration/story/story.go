package story

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/githost"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

const (
	prefix    = "story/"
	workspace = rig.Workspace + "/" + prefix
	repo      = "acme/app"
	greet     = "vendor/greet.deb"

	planner = `
    echo REVIEWER=$(grantfs delegate --agent reviewer --read src --mode read-only)
    echo BUILDER=$(grantfs delegate --agent builder --read src --write build --may-ask \
        --model gpt-mock --budget 0.10 --source acme/app:write)
    echo "planner: waiting for the builder"
    until [ -e build/greeting ]; do sleep 0.1; done
    echo "planner: the builder wrote $(cat build/greeting)"
    sleep 600`
	reviewer = `
    cat src/plan.md
    cat src/deploy.pem || :
    echo approved >> src/plan.md || :`
	builder = `
    [ -d vendor ] || grantfs ask --read vendor --reason "to install greet"
    dpkg -i vendor/greet.deb
    wget -Y off -qO build/answer.json --header Content-Type:application/json $OPENAI_BASE_URL/chat/completions \
        --post-data "{\"model\": \"gpt-mock\", \"messages\": [{\"role\": \"user\", \"content\": \"hi\"}]}"
    if [ ! -e build/pushed ]; then
        cd /dev/shm; git clone -q --template= $GIT/acme/app.git; cd app
        git -c user.name=builder -c user.email=builder@example.test commit -q --allow-empty -m Greet
        git push -q; git rev-parse HEAD > /workspace/build/pushed
        echo "builder: out of luck"; exit 1
    fi
    greet > build/greeting
    echo TESTER=$(grantfs delegate --agent tester --read build --write build/tests)`
	tester = `
    mkdir -p build/tests; exec 3> build/tests/log; cat build/greeting >&3
    echo "tester: still at work"
    sleep 600`
)

// The agents' image is busybox with this machine's git, and the package is made on the spot, so that nothing is downloaded.
const (
	findGit = `set -- /usr/bin/git "$(/usr/bin/git --exec-path)"/git{,-remote-http}
		{ printf '%s\n' "$@"; ldd "$@" | grep -oP '/\S+(?= \(0x)'; } | sort -u`
	buildPackage = `umask 022; mkdir -p greet/DEBIAN greet/usr/bin
		printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: greets\n' > greet/DEBIAN/control
		printf '#!/bin/sh\necho hello\n' > greet/usr/bin/greet; chmod +x greet/usr/bin/greet
		dpkg-deb -Zgzip --build greet`
)

func sandbox(grant, script string) string {
	return fmt.Sprintf("grantfs run --grant $%s $IMAGE -- sh -ec '%s'", grant, script)
}

// RunStory runs the story. Its steps are numbered from first.
func (s *Transcript) RunStory(first int) {
	step := func(text string) {
		Heading(s.out, fmt.Sprintf("%d. %s", first, text))
		first++
	}
	inputs := s.setUp()

	step("A planner gets a root grant, and delegates parts of it to a reviewer and a builder.")
	s.Keep("PLANNER", "grantfs grant mint --workspace "+workspace+` --agent planner --read '**' --deny '*.pem' \
    --write build --may-ask --model gpt-mock --budget 1 --source acme/app:write`)
	planning := s.start(sandbox("PLANNER", planner))
	s.await(planning, "planner: waiting")

	step("The reviewer reads the plan, but cannot see the key or change anything.")
	s.Show(sandbox("REVIEWER", reviewer)).Exits(0, "deploy.pem': No such file", "Read-only file system")

	step("The builder asks for more scope, installs a package, calls a model, pushes a commit, and fails.")
	const build = `grantfs run --grant $BUILDER -e GIT $IMAGE -- sh -ec "$SCRIPT"`
	fmt.Fprintf(s.out, "$ SCRIPT='%s'\n", builder)
	s.Set("SCRIPT", builder)
	building := s.start(build)
	s.await(building, "asking for")
	var requests []api.ScopeRequest
	s.Eventually("the request reaches grantd", func() bool {
		decode(s, "grantfs requests ls --json", &requests)
		return len(requests) > 0
	})
	s.Show("grantfs requests approve " + requests[0].ID)
	s.end(building).Exits(1)

	step("The builder is retried. The planner, which is still running, reads what it wrote.")
	s.Show(build)
	s.await(planning, "planner: the builder wrote hello")

	step("The root grant is revoked while a tester, the planner's grandchild, is writing.")
	testing := s.start(sandbox("TESTER", tester))
	s.await(testing, "tester: still at work")
	s.Show("grantfs grant revoke $PLANNER")
	s.end(testing).Exits(receipt.StatusStopped, "held", "build/tests/log")
	s.end(planning).Exits(receipt.StatusStopped)

	step("Every receipt verifies with the public key alone.")
	builds := s.checkReceipts()

	step("The bucket holds exactly what the grants allowed.")
	s.checkBucket(inputs, builds)
}

// setUp fills the workspace and the git host, and gives grantd its credentials. It returns the workspace's files.
func (s *Transcript) setUp() map[string]string {
	dir := s.TempDir()
	s.Sh(dir, buildPackage).OK()
	inputs := map[string]string{"src/plan.md": "Greet the user.\n", "src/deploy.pem": "a private key\n", greet: s.ReadFile(dir + "/greet.deb")}
	for path, text := range inputs {
		put := s.Command("grantfs", "ws", "put", "--workspace", workspace, path)
		put.Stdin = strings.NewReader(text)
		put.Run().OK()
	}
	s.Check(s.git.Create(repo, map[string]string{"README": "An app.\n"}))
	for name, value := range map[string]string{modelmock.Secret: "not-a-real-key", githost.Secret: githost.Password} {
		s.script("printf " + value + " | grantfs secret set --platform --internal " + name).Run().OK()
	}
	s.Set("GIT", s.git.URL)
	files := map[string]string{"var/lib/dpkg/status": "", "var/lib/dpkg/info/.keep": ""}
	for path := range strings.FieldsSeq(s.Sh(dir, findGit).OK()) {
		files[path[1:]] = s.ReadFile(path)
	}
	s.Set("IMAGE", s.Import(rig.Image{Name: "agent", Files: files}))
	return inputs
}

// decode reads the JSON that a command prints.
func decode[T any](s *Transcript, line string, into *T) {
	s.Check(json.Unmarshal([]byte(s.script(line).Run().OK()), into))
}

func (s *Transcript) expect(what string, ok bool) {
	if !ok {
		s.t.Errorf("it is not so that %s", what)
	}
}

// checkReceipts verifies the receipt of each run in the workspace, and returns the ids of the builder's runs.
func (s *Transcript) checkReceipts() []string {
	s.Set("DIR", s.TempDir())
	s.Show("grantfs runs ls --limit 5")
	s.Show("grantfs keys show --json > $DIR/keys.json")
	var runs []api.Run
	decode(s, "grantfs runs ls --json", &runs)
	byAgent := map[string][]*receipt.Receipt{}
	for _, run := range slices.Backward(runs) {
		if !strings.HasPrefix(run.Workspace.Key(""), prefix) {
			continue
		}
		line := fmt.Sprintf(`grantfs receipt get %.8s > $DIR/receipt.json
  GRANTD_ADDR=/no/grantd grantfs receipt verify $DIR/receipt.json --keys $DIR/keys.json`, run.ID)
		if run.Kind != api.KindSandbox {
			s.script(line).Run().OK()
			continue
		}
		s.Show(line)
		var r *receipt.Receipt
		decode(s, "cat $DIR/receipt.json", &r)
		byAgent[run.Agent] = append(byAgent[run.Agent], r)
	}
	if len(byAgent) != 4 || len(byAgent["builder"]) != 2 {
		s.t.Fatalf("the sandboxes are %v, want four agents' and a retry", byAgent)
	}
	plan, review, failed, retry, test := byAgent["planner"][0], byAgent["reviewer"][0], byAgent["builder"][0], byAgent["builder"][1], byAgent["tester"][0]
	has := func(r *receipt.Receipt, kind receipt.Kind, subject string) bool {
		return slices.ContainsFunc(r.Events, func(e receipt.Entry) bool { return e.Kind == kind && e.Subject() == subject })
	}
	s.expect("the reviewer's refusal is recorded", has(review, receipt.Refused, "src/deploy.pem"))
	s.expect("the builder's grant was widened once", len(failed.Grants[1].Revisions) == 2)
	s.expect("the builder's read, call and push are recorded",
		has(failed, receipt.Read, greet) && has(failed, receipt.Model, "gpt-mock") && has(failed, receipt.Pushed, repo))
	s.expect("the retry follows the failed run", retry.Run.Follows == receipt.Link{Run: failed.Run.ID, As: receipt.Retry})
	s.expect("the planner's read is recorded", has(plan, receipt.Read, "build/greeting"))
	s.expect("the tester is the planner's grandchild", len(test.Grants) == 3 && test.Run.Parent == retry.Run.ID && retry.Run.Parent == plan.Run.ID)
	s.expect("the tester was stopped by the root's revocation", test.Revoked != nil && test.Revoked.Grant == plan.Run.Grant)
	s.expect("the tester's change is held", has(test, receipt.Held, "build/tests/log"))
	return []string{failed.Run.ID, retry.Run.ID}
}

func (s *Transcript) checkBucket(inputs map[string]string, builds []string) {
	want := []string{"build/answer.json", "build/greeting", "build/pushed", "outputs/rootfs/.gitignore"}
	for path, text := range inputs {
		s.Holds(prefix+path, text)
		want = append(want, path)
	}
	for _, run := range builds {
		want = append(want, "outputs/rootfs/"+run+"/layer.tar.zst", "outputs/rootfs/"+run+"/manifest.json")
	}
	var got []string
	for _, key := range s.Keys(prefix) {
		if !strings.Contains(key, "/.grantfs/") {
			fmt.Fprintf(s.out, "%s/%s\n", rig.Workspace, key)
			got = append(got, strings.TrimPrefix(key, prefix))
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		s.t.Errorf("the bucket has %q, want %q", got, want)
	}
	head, err := s.git.Git(repo, "rev-parse", "main")
	s.Check(err)
	s.Holds(prefix+"build/pushed", head+"\n")
	s.Holds(prefix+"build/greeting", "hello\n")
	s.expect("the model was called once by each attempt", len(s.models.Requests()) == 2)
}
