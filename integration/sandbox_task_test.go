package integration

import (
	"context"
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	eventtypes "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/api/services/tasks/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/typeurl/v2"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func sandboxClient(t *testing.T, r *rig.Rig) *containerd.Client {
	client, err := containerd.New(rig.ContainerdSocket, containerd.WithDefaultNamespace(os.Getenv(namespaces.NamespaceEnvVar)))
	r.Check(err)
	t.Cleanup(func() { client.Close() })
	return client
}

// sandboxTask returns a task that has been created and not started.
func sandboxTask(t *testing.T, r *rig.Rig, token, script string) containerd.Task {
	id := rand.Text()
	r.Ctr(slices.Concat([]string{"containers", "create"}, rig.GrantFlags(token), []string{r.Busybox(), id, "sh", "-ec", script})...).OK()
	container, err := sandboxClient(t, r).LoadContainer(t.Context(), id)
	r.Check(err)
	task, err := container.NewTask(t.Context(), cio.NullIO)
	r.Check(err)
	return task
}

// sandboxRecovers waits until recovery has saved a file that the last run wrote "kept" to. It is held, not published, if
// the shim died before the kernel had told it of the close.
func sandboxRecovers(r *rig.Rig, path string) {
	id := sandboxRuns(r)[0].ID
	r.Eventually("recovery saves "+path, func() bool {
		body, _ := r.Lookup(path)
		return body == "kept\n" || strings.Contains(r.Grantfs("runs", "diff", id, path).Stdout, "+kept")
	})
}

// inTerminal prepares a command line that runs in a terminal of 30 rows and 100 columns.
func inTerminal(r *rig.Rig, line string) *rig.Cmd {
	return r.Command("script", "--quiet", "--return", "--command", "stty rows 30 cols 100; "+line, "/dev/null")
}

func TestSandboxBehavesAsUnderRunc(t *testing.T) {
	onEachContainerd(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		token := r.Mint("--write", "/")
		piped := r.Sandbox(token, r.Busybox(), "cat; echo aside >&2; exit 7", "-i")
		piped.Stdin = strings.NewReader("through\n")
		if res := piped.Run().Exits(7, "aside"); res.Stdout != "through\n" {
			t.Errorf("got %v", res)
		}

		terminal := inTerminal(r, strings.Join(slices.Concat([]string{"nerdctl run --rm -it --net none"}, rig.GrantFlags(token),
			[]string{r.Busybox(), `sh -c 'until stty size 2>&- | grep 100; do sleep 0.01; done; read word; tty; exit $word'`}), " ")).Start()
		terminal.Await("30 100")
		terminal.Send("5\n")
		terminal.Await("/dev/pts/0")
		terminal.Wait().Exits(5)

		box := sandboxStart(r, token, "box", `echo run >> runs; trap 'echo poked' USR1; trap 'echo bye > bye; exit 9' TERM
			echo ready; while :; do sleep 0.02; done`)
		r.Nerdctl("exec", "--user", "1000", "box", "sh", "-c", "pwd; echo exec > by-exec").Prints("/workspace")
		id := sandboxInspect(r, "box", ".ID")
		r.Ctr("tasks", "exec", "--exec-id", id, id, "sh", "-c", "exit 4").Exits(4)
		r.Ctr("tasks", "kill", "--signal", "USR1", id).OK()
		box.Await("poked")

		r.Nerdctl("pause", "box").OK()
		if state := sandboxInspect(r, "box", ".State.Status"); state != "paused" {
			t.Errorf("the state is %s", state)
		}
		r.Ctr("tasks", "exec", "--exec-id", "e", id, "true").Fails("paused")
		r.Nerdctl("unpause", "box").OK()
		r.Nerdctl("stop", "box").OK()
		r.Holds("bye", "bye\n")
		r.Holds("by-exec", "exec\n")
		box.Wait().Exits(9)

		r.Nerdctl("start", "box").OK()
		r.Eventually("the container runs again", func() bool { return r.Nerdctl("exec", "box", "cat", "runs").OK() == "run\nrun" })
		r.Nerdctl("pause", "box").OK()
		r.Ctr("tasks", "kill", "--signal", "KILL", id).OK()
		r.Nerdctl("wait", "box").Prints("137")
		r.Holds("runs", "run\nrun\n")
		if runs := sandboxRuns(r); runs[0].Container != id || runs[1].Container != id {
			t.Errorf("got %+v, want two runs of one container", runs[:2])
		}
	})
}

func TestSandboxExitWaitsForThePublish(t *testing.T) {
	onEachContainerd(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		ctx := t.Context()
		stall := r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key("outputs/result"))
		task := sandboxTask(t, r, r.Mint(), "echo done > outputs/result; exit 3")
		events, _ := sandboxClient(t, r).Subscribe(ctx, `topic~="/tasks/(exit|delete)"`)
		exits, err := task.Wait(ctx)
		r.Check(err)
		r.Check(task.Start(ctx))
		r.Eventually("the publish is under way", func() bool { return stall.Hits() > 0 })

		stillRunning := func() {
			r.Eventually("the task seems to be running", func() bool {
				status, err := task.Status(ctx)
				return err == nil && status.Status == containerd.Running
			})
			r.Check(task.Kill(ctx, syscall.SIGKILL))
			brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			if _, err := sandboxClient(t, r).TaskService().Delete(brief, &tasks.DeleteTaskRequest{ContainerID: task.ID()}); err == nil {
				t.Fatal("Delete returned before the publish")
			}
		}
		stillRunning()
		select {
		case exit := <-exits:
			t.Fatalf("Wait returned %v before the publish", exit)
		case event := <-events:
			t.Fatalf("got %s before the publish", event.Topic)
		default:
		}
		r.Containerd.Restart()
		stillRunning()

		events, _ = sandboxClient(t, r).Subscribe(ctx, `topic~="/tasks/(exit|delete)"`)
		exits, err = task.Wait(ctx)
		r.Check(err)
		stall.Remove()
		if exit := <-exits; exit.ExitCode() != 3 {
			t.Errorf("Wait returned %v", exit)
		}
		r.Holds("outputs/result", "done\n")
		deleted, err := task.Delete(ctx)
		r.Check(err)
		var exited eventtypes.TaskExit
		var gone eventtypes.TaskDelete
		r.Check(typeurl.UnmarshalTo((<-events).Event, &exited))
		r.Check(typeurl.UnmarshalTo((<-events).Event, &gone))
		if deleted.ExitCode() != 3 || exited.GetExitStatus() != 3 || gone.GetExitStatus() != 3 {
			t.Errorf("Delete returned %v after the events %v and %v", deleted, &exited, &gone)
		}
	})
}

func TestSandboxThatCannotPublishExits75(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_deadline: 500ms"})
	box := sandboxStart(r, r.Mint(), "box", "echo late > outputs/late; echo ready; read _; true")
	outage := r.Proxy.Inject(s3proxy.SlowDown)
	box.Wait().Exits(receipt.StatusUnpublished)
	outage.Remove()
	r.Containerd.Restart()
	if status := sandboxInspect(r, "box", ".State.ExitCode"); status != "75" {
		t.Errorf("after a restart of containerd the status is %s", status)
	}
	r.Eventually("recovery publishes", func() bool {
		body, _ := r.Lookup("outputs/late")
		return body == "late\n"
	})
}

func TestSandboxOfAKilledShim(t *testing.T) {
	onEachContainerd(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		token := r.Mint()
		for point, want := range map[string]uint32{"shim-exited": 75, "shim-published": 75, "shim-settled": 0} {
			task := sandboxTask(t, r, token, "echo kept > outputs/"+point)
			events, _ := sandboxClient(t, r).Subscribe(t.Context(), `topic=="/tasks/exit",event.container_id==`+task.ID())
			r.Arm(point)
			_ = task.Start(t.Context()) // the shim may die before it has answered
			var exited eventtypes.TaskExit
			r.Check(typeurl.UnmarshalTo((<-events).Event, &exited))
			if exited.GetExitStatus() != want {
				t.Errorf("killed at %s: got the status %d, want %d", point, exited.GetExitStatus(), want)
			}
			sandboxRecovers(r, "outputs/"+point)
			r.Eventually("the container is removed", func() bool { return r.Ctr("containers", "rm", task.ID()).Status == 0 })
		}

		r.Arm("shim-mounted")
		r.CtrSandbox(token, r.Busybox(), "true").Run().Fails()
		r.Arm("shim-exited")
		r.CtrSandbox(token, r.Busybox(), "echo kept > /tmp/note").Run().Fails()
		note := "outputs/rootfs/" + sandboxRuns(r)[0].ID + "/fs/tmp/note"
		r.Eventually("recovery captures a removed container", func() bool {
			body, _ := r.Lookup(note)
			return body == "kept\n"
		})
		sandboxNoTrace(r)
	})
}

func TestSandboxOutlivesItsDaemons(t *testing.T) {
	onEachContainerd(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		r.Put("later/input", "read after the restarts\n")
		r.Nerdctl(slices.Concat([]string{"run", "-d", "--net", "none", "--name", "box"}, rig.GrantFlags(r.Mint("--read", "**")),
			[]string{r.Busybox(), "sh", "-c", "until [ -e /tmp/go ]; do sleep 0.02; done; sleep 0.1; cp later/input outputs/"})...).OK()
		r.Containerd.Restart()
		r.Grantd.Restart()
		r.Nerdctl("exec", "-d", "box", "touch", "/tmp/go").OK()
		r.Nerdctl("wait", "box").Prints("0")
		r.Holds("outputs/input", "read after the restarts\n")
	})
}
