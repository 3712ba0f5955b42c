// Command demo runs one sandboxed job on this repository's source, and then the story of several agents. It runs in a
// rig, and checks what it shows.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/story"
)

const (
	sandbox = `nerdctl run --rm --runtime io.containerd.grantfs.v1 \
    --annotation io.grantfs.grant=$TOKEN --annotation io.grantfs.agent=builder \
    $IMAGE sh -c '%s'`
	job = `
        grep -r TODO src > outputs/todo.txt    # allowed
        cat src/deploy.pem                     # denied: hidden
        echo oops > src/go.mod                 # denied: not writable
        date > /tmp/note                       # outside the workspace: captured
    `
)

func main() {
	rig.Enter()
	if !rig.Do(demo) {
		os.Exit(1)
	}
	heading("Cleaned up: no process, mount or file of the demo remains.")
}

func demo(t rig.T) {
	heading("Starting a private containerd and grantd, and building an image.")
	r := story.NewTranscript(t, os.Stdout)
	r.Set("IMAGE", r.Busybox())

	heading("1. Put this repository in a workspace, with a key that no agent should see.")
	r.Show("grantfs ws import --workspace s3://demo . src --exclude .git --exclude bin")
	r.Show("echo 'a private key' | grantfs ws put --workspace s3://demo src/deploy.pem")

	heading("2. Mint a grant. The agent gets this, and no storage key.")
	r.Keep("TOKEN", "grantfs grant mint --workspace s3://demo --agent builder --read 'src/**' --deny '*.pem' --write build/")
	r.Show("grantfs grant show $TOKEN")

	heading("3. Run a container under the grant.")
	r.Show(fmt.Sprintf(sandbox, job)).Exits(0, "deploy.pem': No such file", "go.mod: Permission denied")

	heading("4. See what was allowed, denied and captured.")
	r.Show("grantfs runs show last")

	heading("5. Look in the bucket with a plain S3 client.")
	captured := false
	for _, key := range r.Keys("outputs/") {
		fmt.Printf("%s/%s (%d bytes)\n", rig.Workspace, key, len(r.Get(key)))
		captured = captured || strings.HasSuffix(key, "/fs/tmp/note")
	}
	if !captured || !strings.Contains(r.Get("outputs/todo.txt"), "src/integration/demo/main.go") {
		t.Errorf("the bucket lacks some of the job's results")
	}
	r.Holds("src/go.mod", r.ReadFile(rig.Source()+"/go.mod"))

	r.RunStory(6)
}

func heading(text string) { story.Heading(os.Stdout, text) }
