package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/spawn"
)

const (
	// maxCommands bounds how many run at once.
	maxCommands = 4
	// maxCommand is half of what Linux allows one argument, which is how the shell gets the command.
	maxCommand     = 64 << 10
	defaultTimeout = grant.Duration(10 * time.Minute)
	// summaryTimeout keeps an outage of grantd from withholding a command's output.
	summaryTimeout = 30 * time.Second
	// statusKilled is that of a process which SIGKILL ended.
	statusKilled = 137
)

// commandInput is what the tools that run a command have in common.
type commandInput struct {
	Command string         `json:"command" jsonschema:"for sh -c"`
	Timeout grant.Duration `json:"timeout,omitempty" jsonschema:"when to kill it, such as 30s; by default 10m"`
}

type commandResult struct {
	Status   int    `json:"status" jsonschema:"the command's, or 75 if changes were not published, or 77 if the grant ended"`
	TimedOut bool   `json:"timed_out,omitempty"`
	Stdout   string `json:"stdout,omitempty"`
	Stderr   string `json:"stderr,omitempty"`
}

func (in commandInput) check() error {
	if len(in.Command) > maxCommand {
		return api.WithHint(fmt.Errorf("the command is over the limit of %s", report.Size(maxCommand)), "write it to a file, and run that")
	}
	return nil
}

// execute runs the command as cmd. With an error, the result has the output so far.
func (in commandInput) execute(ctx context.Context, client *envd.Client, cmd envd.Command) (out commandResult, err error) {
	var stdout, stderr headAndTail
	cmd.Args, cmd.Stdout, cmd.Stderr = []string{"sh", "-c", in.Command}, &stdout, &stderr
	limited, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(time.Duration(cmp.Or(in.Timeout, defaultTimeout)), func() { cancel(context.DeadlineExceeded) }).Stop()
	out.Status, err = client.Run(limited, cmd)
	if err != nil && limited.Err() != nil {
		out.Status, out.TimedOut, err = statusKilled, errors.Is(context.Cause(limited), context.DeadlineExceeded), nil
	}
	out.Stdout, out.Stderr = stdout.String(), stderr.String()
	return out, err
}

type spawnInput struct {
	commandInput
	Agent string `json:"agent,omitempty" jsonschema:"the child's name"`
	grant.Scope
}

func addSpawn(s *server) {
	children := spawn.NewClient()
	add(s, "spawn", openWorld, `Run a shell command in a child sandbox with part of this grant, as for delegate. It sees what has been
written in /workspace so far, and its changes are there when it ends; with a fork they wait for "grantfs fork merge". It has
this sandbox's image or the first of images, shares this sandbox's limits, and has no input.`,
		func(ctx context.Context, in spawnInput) (commandResult, error) {
			cmd, err := spawn.Command(api.Delegation{Agent: in.Agent, Scope: in.Scope}, envd.Command{})
			if err := cmp.Or(err, in.check()); err != nil {
				return commandResult{}, err
			}
			return in.execute(ctx, children, cmd)
		})
}

type runInput struct {
	commandInput
	Image string `json:"image,omitempty" jsonschema:"by default the first"`
}

type runResult struct {
	commandResult
	Run     string `json:"run,omitempty" jsonschema:"the id of the sandbox's run"`
	Summary string `json:"summary" jsonschema:"what was published, held and denied"`
}

func (r runResult) logNote() string { return fmt.Sprintf("status %d in run %s", r.Status, r.Run) }

func (b *Sandboxes) add(s *server) {
	slots := semaphore.NewWeighted(maxCommands)
	add(s, "run", openWorld, `Run a shell command in a sandbox under the same grant, starting in /workspace. Its changes there are
published when it ends. The sandbox stays for the next command, with its files and background processes. A command has no
input, reaches only the hosts that the grant names, and can hand work on with "grantfs spawn". The images are `+strings.Join(b.Images, ", ")+".",
		func(ctx context.Context, in runInput) (runResult, error) {
			if err := slots.Acquire(ctx, 1); err != nil {
				return runResult{}, err
			}
			defer slots.Release(1)
			return b.run(ctx, in)
		})
}

func (b *Sandboxes) run(ctx context.Context, in runInput) (runResult, error) {
	image := cmp.Or(in.Image, b.Images[0])
	if !slices.Contains(b.Images, image) {
		return runResult{}, api.WithHint(fmt.Errorf("cannot run %.200q: the images are %s", image, strings.Join(b.Images, ", ")),
			"your user can add one with --image")
	}
	if err := in.check(); err != nil {
		return runResult{}, err
	}
	box, err := b.enter(ctx, image)
	if err != nil {
		return runResult{}, err
	}
	out := runResult{Run: box.Run}
	out.commandResult, err = in.execute(ctx, b.Service.Commands(box.ID), envd.Command{})
	if err != nil && api.CodeOf(err) != api.CodeNotFound {
		return runResult{}, err
	}
	// The command has had its effects, and a failed call would have the agent run it again.
	ctx = context.WithoutCancel(ctx)
	if synced, err := b.Service.Sandbox(box.ID).Sync(ctx); err != nil || synced.Unpublished != "" {
		out.Status = receipt.StatusUnpublished
		if code := api.CodeOf(err); code == api.CodeRevoked || code == api.CodeExpired {
			out.Status = receipt.StatusStopped
		}
	}
	ctx, cancel := context.WithTimeout(ctx, summaryTimeout)
	defer cancel()
	summary, err := b.summarize(ctx, box)
	switch exit := summary.Run.Exit; {
	case err != nil:
		out.Summary = "no summary: " + err.Error()
	case exit != nil:
		out.Status, out.Summary = exit.Status(), summary.String()+"The sandbox has ended. The next command gets a new one."
	default:
		out.Summary = summary.String()
	}
	return out, nil
}

// enter returns the sandbox of an image once that shows what the file tools have written.
func (b *Sandboxes) enter(ctx context.Context, image string) (*sandbox, error) {
	for ended := false; ; ended = true {
		box, err := b.open(ctx, image)
		if err != nil {
			return nil, err
		}
		_, err = b.Service.Sandbox(box.ID).Sync(ctx)
		if api.CodeOf(err) != api.CodeNotFound || ended {
			return box, err
		}
		box.release()
	}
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
