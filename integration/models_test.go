package integration

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

// buildSDKClient returns the path of the program in sdkclient. The first build can take minutes, so it comes before the rig
// and its timeouts.
func buildSDKClient(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "sdkclient")
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-tags=sdkclient", "-ldflags=-s", "-o", path, "./integration/sdkclient")
	build.Dir, build.Env = rig.Source(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return path
}

// pausing holds a stream back after its first word, until it is told to resume.
type pausing struct {
	http.ResponseWriter
	resume <-chan struct{}
	client *http.Request
}

func (w pausing) Write(event []byte) (int, error) {
	if bytes.Contains(event, []byte(`"second"`)) {
		select {
		case <-w.resume:
		case <-w.client.Context().Done():
		}
	}
	return w.ResponseWriter.Write(event)
}

func (w pausing) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestModels(t *testing.T) {
	const key = "the-platform's-own-key"
	program := buildSDKClient(t)
	up := modelmock.Start()
	t.Cleanup(up.Close)
	r := rig.New(t, rig.Options{Grantd: up.Config()})
	set := r.Command("grantfs", "secret", "set", modelmock.Secret, "--platform", "--internal")
	set.Stdin = strings.NewReader(key + "\n")
	set.Run().OK()
	image := r.Import(rig.Image{Name: "sdk", Files: map[string]string{"bin/sdkclient": r.ReadFile(program)}})
	token := r.Mint("--model", "gpt-*", "--model", modelmock.Embedder, "--model", modelmock.Claude, "--budget", "0.50")

	t.Run("the official clients work unchanged", func(t *testing.T) {
		r := r.For(t)
		r.Sandbox(token, image, `sdkclient chat chat-stream response response-stream embedding list message message-stream count
			grantfs whoami > outputs/whoami; env > outputs/env`).Run().Prints(`chat: answer 1
chat-stream: <answer ><2>
response: answer 3
response-stream: <answer ><4>
embedding: [0.25 0.5]
list: [embed-mock gpt-mock]
message: answer 6
message-stream: <answer ><7>
count: 100`)
		for _, req := range up.Requests() {
			if got := req.Header.Get("Authorization") + req.Header.Get("X-Api-Key"); got != key && got != "Bearer "+key {
				t.Errorf("%s came with the key %q", req.Path, got)
			}
		}
		if env := r.Get("outputs/env"); strings.Contains(env, key) {
			t.Errorf("the sandbox has the key:\n%s", env)
		}
		claims, err := grant.Parse(token)
		r.Check(err)
		for _, shown := range []string{r.Get("outputs/whoami"), r.Grantfs("grant", "show", claims.ID).OK()} {
			if !strings.Contains(shown, "$0.014") {
				t.Errorf("seven calls at $0.002 are not shown as spent:\n%s", shown)
			}
		}
	})

	t.Run("they show a refusal and do not retry it", func(t *testing.T) {
		r, before := r.For(t), len(up.Requests())
		r.Sandbox(token, image, "sdkclient other-model long files >&2").Run().Exits(0,
			"other-model: 403 permission_error grantfs: cannot call the model o-dear", "hint: mint with --model o-dear",
			"long: 402 billing_error grantfs: cannot call the model gpt-mock: even with a short answer the call could cost $1.0", "$0.486 left of its budget of $0.50",
			`files: 404 not_found_error grantfs: grantd does not pass on "GET /openai/files"`)
		log := r.Grantfs("runs", "show", "last", "--json").OK()
		if strings.Count(log, `"kind": "refused"`) != 3 || strings.Contains(log, `"repeats"`) || len(up.Requests()) != before {
			t.Errorf("want three refusals, each once, and no call upstream; got %v and\n%s", up.Requests()[before:], log)
		}
	})

	t.Run("a replay gets the same answers with no call", func(t *testing.T) {
		r := r.For(t)
		r.Sandbox(token, image, "sdkclient chat chat response-stream message-stream > outputs/answers").Run().OK()
		before := len(up.Requests())
		r.Grantfs("runs", "replay", "last").Exits(0, "1 of 1 output")
		if len(up.Requests()) != before {
			t.Errorf("the replay made the calls %v", up.Requests()[before:])
		}
	})

	t.Run("a stream arrives as it is made", func(t *testing.T) {
		resume := make(chan struct{})
		up.Override(func(w http.ResponseWriter, req *http.Request) {
			modelmock.Answer(pausing{w, resume, req}, req, "first second")
		})
		client := r.For(t).Sandbox(token, image, "sdkclient chat-stream response-stream message-stream").Start()
		for _, name := range []string{"chat-stream", "response-stream", "message-stream"} {
			client.Await(name + ": <first >")
			resume <- struct{}{}
			client.Await(name + ": <first ><second>\n")
		}
		client.Wait().OK()
	})
}
