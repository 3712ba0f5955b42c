package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

const (
	// maxSandboxes bounds how many run at once, since each may use all that the grant's limits allow.
	maxSandboxes = 4
	// maxCommand is half of what Linux allows one argument, which is how the shell gets the command.
	maxCommand     = 64 << 10
	defaultTimeout = grant.Duration(10 * time.Minute)
	// summaryTimeout keeps an outage of grantd from withholding a command's output.
	summaryTimeout = 30 * time.Second
	// statusKilled is that of a process which SIGKILL ended.
	statusKilled = 137
)

// Sandboxes is what the operator has configured for running commands.
type Sandboxes struct {
	Containerd *launch.Client
	Grantd     *api.Client
	// Images are all that may be run, the default first. A client that could name its own could make the node connect to
	// any host, and read any image on it.
	Images []string
	// Template has the node, the token and the agent.
	Template launch.Sandbox

	slots *semaphore.Weighted
}

func (b *Sandboxes) add(s *server) {
	b.slots = semaphore.NewWeighted(maxSandboxes)
	add(s, "run", openWorld, `Run a shell command in a new container that starts in /workspace, under the same grant. Its changes
there are published when it ends. Nothing else carries over to the next command, and it has no input. It reaches only
the hosts that the grant names. The images are `+strings.Join(b.Images, ", ")+".", b.run)
}

type runInput struct {
	Command string         `json:"command" jsonschema:"for sh -c"`
	Image   string         `json:"image,omitempty" jsonschema:"by default the first"`
	Timeout grant.Duration `json:"timeout,omitempty" jsonschema:"when to kill it, such as 30s; by default 10m"`
}

type runResult struct {
	Status   int    `json:"status" jsonschema:"the command's, or 75 if changes were not published, or 77 if the grant ended"`
	TimedOut bool   `json:"timed_out,omitempty"`
	Stdout   string `json:"stdout,omitempty"`
	Stderr   string `json:"stderr,omitempty"`
	Run      string `json:"run,omitempty" jsonschema:"the id of the sandbox's run"`
	Summary  string `json:"summary" jsonschema:"what was published, held and denied"`
}

func (r runResult) logNote() string {
	return fmt.Sprintf("status %d in run %s", r.Status, cmp.Or(r.Run, "unknown"))
}

func (b *Sandboxes) run(ctx context.Context, in runInput) (runResult, error) {
	name := cmp.Or(in.Image, b.Images[0])
	switch {
	case !slices.Contains(b.Images, name):
		return runResult{}, api.WithHint(fmt.Errorf("cannot run %.200q: the images are %s", name, strings.Join(b.Images, ", ")),
			"your user can add one with --image")
	case len(in.Command) > maxCommand:
		return runResult{}, api.WithHint(fmt.Errorf("the command is over the limit of %s", report.Size(maxCommand)),
			"write it to a file, and run that")
	}
	if err := b.slots.Acquire(ctx, 1); err != nil {
		return runResult{}, err
	}
	defer b.slots.Release(1)
	image, err := b.Containerd.Image(ctx, name, "")
	if err != nil {
		return runResult{}, err
	}
	var stdout, stderr headAndTail
	box := b.Template
	box.ID, box.Args, box.Background = launch.NewID(), []string{"sh", "-c", in.Command}, true
	box.Stdout, box.Stderr = &stdout, &stderr
	dismiss, err := startWatchdog(box.ID)
	if err != nil {
		return runResult{}, err
	}
	defer dismiss()
	limited, cancel := context.WithTimeout(ctx, time.Duration(cmp.Or(in.Timeout, defaultTimeout)))
	defer cancel()
	status, err := b.Containerd.Run(limited, image, box)
	late := limited.Err() != nil
	if err != nil && late {
		return runResult{Status: statusKilled, TimedOut: true, Summary: err.Error()}, nil
	} else if err != nil {
		return runResult{}, err
	}
	out := runResult{Status: status, TimedOut: late && status == statusKilled, Stdout: stdout.String(), Stderr: stderr.String()}
	// The command has had its effects, and a failed call would have the agent run it again.
	out.Run, out.Summary, err = b.summarize(ctx, box.ID)
	if err != nil {
		out.Summary = "no summary: " + err.Error()
	}
	return out, nil
}

func (b *Sandboxes) summarize(ctx context.Context, container string) (id, text string, err error) {
	// The session's log names the run of a cancelled call too.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), summaryTimeout)
	defer cancel()
	run, err := report.RunOfContainer(ctx, b.Grantd, container)
	if err != nil {
		return "", "", err
	}
	summary, err := report.Summarize(ctx, b.Grantd, run.ID)
	return run.ID, summary.String(), err
}

// The two streams share a reply, and the end of each is usually the most informative part.
const (
	headSize = maxReply / 8
	tailSize = maxReply/2 - headSize
)

// headAndTail keeps the start and the end of what is written to it.
type headAndTail struct {
	mu         sync.Mutex
	head, tail []byte
	dropped    int64
}

func (e *headAndTail) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	n := min(len(p), headSize-len(e.head))
	e.head, e.tail = append(e.head, p[:n]...), append(e.tail, p[n:]...)
	if over := len(e.tail) - tailSize; over > 0 {
		e.tail, e.dropped = e.tail[over:], e.dropped+int64(over)
	}
	return len(p), nil
}

// String shows control characters, and bytes that are not UTF-8, as escapes.
func (e *headAndTail) String() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	var gap string
	if e.dropped > 0 {
		gap = fmt.Sprintf("\n[%d bytes cut here; to see all, send the output to a file]\n", e.dropped)
	}
	return report.SafeContent(string(e.head) + gap + string(e.tail))
}
