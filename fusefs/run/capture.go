package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/overlaycapture"
)

// maxSkips bounds the events for what one capture leaves out. The manifest names it all.
const maxSkips = 1000

// Container is a root file system to capture.
type Container struct {
	// ID is unique within the run.
	ID string `json:"id"`
	// Name, in a pod, is the directory below the run's capture directory. It is empty for a lone container.
	Name string `json:"name,omitempty"`
	overlaycapture.Overlay
	// Snapshot is the directory that holds Upper and is removed with the container. If it is empty, only Upper is moved.
	Snapshot string `json:"snapshot,omitempty"`
	// KeepDir is where the snapshot is kept until it is captured. It is made when needed, must be on the same mount as
	// Upper, and must outlast the container's removal.
	KeepDir string `json:"refuge"`
}

// AddContainer records a container, before it runs, so that its changes are captured whatever happens
// next. It does nothing if the grant has capture off.
func (r *Run) AddContainer(c Container) error {
	if c.Name != "" && (strings.Contains(c.Name, "/") || grant.CheckPath(c.Name) != nil) {
		return fmt.Errorf("cannot capture container %q: its name cannot be a directory's", c.Name)
	}
	if !r.Claims().Capture {
		return nil
	}
	if err := c.awaitRelease(); err != nil {
		return err
	}
	if err := r.record.loadSecrets(c); err != nil {
		return err
	}
	added, err := r.record.addContainer(c)
	if err != nil {
		return err
	}
	return added.keepSnapshot(r.ID)
}

// CaptureName returns the directory of a pod's container below the run's capture directory.
func (r *Run) CaptureName(id string) string {
	r.record.mu.Lock()
	defer r.record.mu.Unlock()
	for _, c := range slices.Backward(r.record.captures) {
		if c.ID == id {
			return c.Name
		}
	}
	return ""
}

// capture does the remaining steps for a container that has exited. Nothing is published before all is staged, so an
// interrupted staging can start afresh.
func (s *state) capture(ctx context.Context, c captureState) error {
	dir := s.dir.join(capturesName, strconv.Itoa(c.Number))
	if c.Step == captureWaiting {
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	job := &captureJob{state: s, captureState: c, dir: dir}
	defer job.close()
	if c.Step == captureWaiting {
		if err := job.stage(); err != nil {
			return fmt.Errorf("cannot capture container %s: %w", c.ID, err)
		}
	}
	if err := c.release(s.record.ID); err != nil {
		return err
	}
	if job.Step == captureDone {
		return nil
	}
	fault.Point("capture-staged")
	if err := job.sendPrivate(ctx); err != nil {
		return err
	}
	if err := job.open(); err != nil {
		return err
	}
	if err := s.publish(ctx, s.newPublisher(job.area), job.area, staging.Whole); err != nil {
		return err
	}
	fault.Point("capture-published")
	if err := job.setStep(captureDone); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(dir), os.RemoveAll(job.privatePath()))
}

// captureJob is a capture and its staging area, which is opened only if there is something to put in it.
type captureJob struct {
	*state
	captureState
	dir  string
	area *staging.Area
}

func (j *captureJob) open() (err error) {
	if j.area == nil {
		j.area, err = staging.Open(j.dir, staging.Options{Quota: j.record.Claims.Disk + api.CaptureSlack, Capture: true})
	}
	return err
}

func (j *captureJob) close() {
	if j.area != nil {
		_ = j.area.Close() // the journal has no buffer, so this can lose nothing
	}
}

func (j *captureJob) setStep(step captureStep) error {
	j.Step = step
	return j.record.append(note{Capture: &j.captureState})
}

// target returns the workspace path of one of the capture's outputs.
func (j *captureJob) target(name string) string {
	return path.Join(strings.Trim(j.record.Claims.Outputs, "/"), grant.CaptureDir, j.record.ID, j.Name, name)
}

func (j *captureJob) stage() error {
	if j.Archived {
		return j.setStep(captureDone)
	}
	overlay := j.Overlay
	overlay.Upper = j.upper(j.record.ID)
	filter := overlaycapture.Filter{
		Hold: j.checkSource, Output: j.checkOutput, Private: j.stagePrivate, Secrets: j.record.knownSecrets(), MaxBytes: j.record.Claims.Disk,
	}
	// Whoever reads the output area may have no right to a repository that the sandbox has cloned.
	if len(j.record.Claims.Sources) > 0 {
		filter.HoldClones = "it is in a git repository, and the grant has source access"
	}
	if err := j.saveSecrets(filter.Secrets); err != nil {
		return err
	}
	manifest, err := overlaycapture.Capture(overlay, filter, j.put)
	if errors.Is(err, overlaycapture.ErrGone) {
		manifest, err = &overlaycapture.Manifest{Incomplete: "the container was removed before it could be captured"}, nil
	}
	if err != nil {
		return err
	}
	if err := j.log.Append(skippedEvents(manifest)...); err != nil {
		return err
	}
	if len(manifest.Entries) == 0 {
		return j.setStep(captureDone)
	}
	j.Private = manifest.Private
	return j.setStep(captureStaged)
}

func (j *captureJob) checkSource(containerPath string) string {
	return holdReason(j.rules.CheckCaptured(containerPath))
}

func (j *captureJob) checkOutput(name string) (hold string, err error) {
	target := j.target(name)
	if err := j.record.Claims.Workspace.CheckPath(target); err != nil {
		return "", err
	}
	return holdReason(j.rules.CheckCapture(j.record.ID, target)), nil
}

func holdReason(d grant.Decision) string {
	if d.Allowed {
		return ""
	}
	return d.Rule.String()
}

func (j *captureJob) put(out overlaycapture.Output) error {
	if err := j.open(); err != nil {
		return err
	}
	attr := api.Attr{Mode: api.TypeFile | uint32(out.Perm), Mtime: out.Mtime.UnixNano()}
	if out.Content == nil {
		attr.Mode = api.TypeSymlink | 0o777
	}
	err := j.area.Put(j.target(out.Name), attr, out.Target, out.Content, out.Hold)
	j.progress.note()
	fault.Point("capture-staging")
	return err
}

// skippedEvents names what a capture did not store, by its absolute path in the container. grantd records what it holds.
func skippedEvents(m *overlaycapture.Manifest) (events []receipt.Event) {
	more := 0
	for _, e := range m.Entries {
		if e.Reason == "" || e.Place == overlaycapture.Held {
			continue
		}
		if len(events) == maxSkips {
			more++
			continue
		}
		if e.Quoted {
			e.Path = e.Path[1 : len(e.Path)-1]
		}
		events = append(events, receipt.Event{Kind: receipt.Skipped, Path: "/" + e.Path, Reason: e.Reason})
	}
	if more > 0 {
		reason := fmt.Sprintf("%d more, which the capture's %s names", more, overlaycapture.ManifestName)
		events = append(events, receipt.Event{Kind: receipt.Skipped, Path: "/...", Reason: reason})
	}
	if m.Incomplete != "" {
		events = append(events, receipt.Event{Kind: receipt.Skipped, Path: "/", Reason: m.Incomplete})
	}
	return events
}
