package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// maxReplayedStarts bounds a replay of a pod, whose containers all exist at once.
const maxReplayedStarts = 32

// start is one start of a container in an earlier run. A pod's container that restarted has several.
type start struct {
	receipt.Process
	// after has the indexes of the starts that had ended before this one.
	after []int
	// stopped is set if it did not end by itself.
	stopped bool
}

// startsOf returns a run's starts, in order.
func startsOf(r *receipt.Stream) ([]start, error) {
	var starts []start
	if run := r.Run; run.Pod == "" {
		starts = []start{{Process: receipt.Process{Image: run.Image, ImageDigest: run.ImageDigest, Command: run.Command, Setting: run.Setting}}}
	}
	var ended []int
	byID := map[string]int{}
	err := r.Events(func(e receipt.Entry) error {
		switch i, known := byID[e.Target]; {
		case e.Process == nil || e.Process.Container == "":
		case e.Kind == receipt.Exec:
			byID[e.Target] = len(starts)
			starts = append(starts, start{Process: *e.Process, after: slices.Clone(ended), stopped: true})
		case e.Kind == receipt.Exited && known:
			ended = append(ended, i)
			signal := syscall.Signal(e.Process.Status - 128)
			starts[i].Status, starts[i].stopped = e.Process.Status, signal == syscall.SIGTERM || signal == syscall.SIGKILL
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case len(starts) == 0:
		return nil, errors.New("its receipt names none of the pod's containers: none started, or the node had an earlier version")
	case slices.ContainsFunc(starts, func(s start) bool { return s.ImageDigest == "" }):
		return nil, errors.New("its receipt lacks the image's digest")
	}
	return starts, nil
}

// describe makes box a sandbox with the start's image and, unless it has one, its command.
func (s start) describe(box *launch.Sandbox) {
	box.Digest, box.Setting, box.FollowsContainer = s.ImageDigest, s.Setting, s.Container
	if len(box.Command) == 0 {
		box.Args = s.Command
	}
}

// latestStart returns the last start of the named container. The name may be empty if the run had only one.
func latestStart(starts []start, name string) (start, error) {
	var names []string
	latest := map[string]start{}
	for _, s := range starts {
		if _, seen := latest[s.Container]; !seen {
			names = append(names, s.Container)
		}
		latest[s.Container] = s
	}
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	found, ok := latest[name]
	switch {
	case ok:
		return found, nil
	case names[0] == "":
		return found, api.WithHint(errors.New("it was not a pod"), "leave out --container")
	}
	return found, api.WithHint(fmt.Errorf("its pod had the containers %s", report.Sample(names)), "name one of them with --container")
}

// replayPod runs every start again, each after those that had ended before it. If a start's status differs, it returns
// the new one and the old. Otherwise it returns the pod's as both.
func (s *followUp) replayPod(box launch.Sandbox, scope grant.Scope) (status, then int, err error) {
	if len(s.starts) > maxReplayedStarts {
		return 0, 0, fmt.Errorf("cannot replay run %s: its containers started %d times, and a replay repeats at most %d",
			report.ShortID(s.receipt.Run.ID), len(s.starts), maxReplayedStarts)
	}
	box.Node, err = s.app.Node()
	if err != nil {
		return 0, 0, err
	}
	containerd, err := app.DialContainerd(s.cmd)
	if err != nil {
		return 0, 0, err
	}
	defer containerd.Close()
	members := make([]launch.Member, len(s.starts))
	for i, old := range s.starts {
		awaited := slices.Contains(s.starts[len(s.starts)-1].after, i)
		members[i] = launch.Member{Sandbox: box, After: old.after, Sidecar: old.stopped && !awaited}
		box.ID = launch.NewID()
		old.describe(&members[i].Sandbox)
		members[i].Image, err = containerd.Image(s.cmd.Context(), old.Image, old.ImageDigest)
		if err != nil {
			return 0, 0, err
		}
	}
	s.used, err = s.resolve(s.cmd, s.client, scope, true)
	if err != nil {
		return 0, 0, err
	}
	for i := range members {
		members[i].Token, members[i].Agent = s.used.Token, cmp.Or(s.used.Agent, s.used.Claims.Agent)
	}
	s.runID = api.RunOf(members[0].ID)
	statuses, err := containerd.RunGroup(s.cmd.Context(), members)
	for i, status := range statuses {
		if status != s.starts[i].Status && !members[i].Sidecar {
			return status, s.starts[i].Status, err
		}
	}
	return s.status(), s.status(), err
}
