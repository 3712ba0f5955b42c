package run

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/overlaycapture"
)

// formatVersion is the version of a run's directory.
const formatVersion = 1

// header is what recovery needs to know of a run. It holds no token.
type header struct {
	Version    int           `json:"version"`
	ID         string        `json:"id"`
	Kind       api.RunKind   `json:"kind"`
	Node       conf.Node     `json:"node"`
	Claims     *grant.Claims `json:"claims"`
	Mountpoint string        `json:"mountpoint"`
	Program    string        `json:"program"`
}

// captureStep is how far a container's capture has come.
type captureStep string

const (
	captureWaiting captureStep = "waiting"
	captureStaged  captureStep = "staged" // the upper directory is no longer needed
	captureDone    captureStep = "done"
)

// captureState is a container and its capture.
type captureState struct {
	Container
	// Number counts the run's containers from 0.
	Number int         `json:"number"`
	Step   captureStep `json:"step"`
	// Private describes the private state that has been staged, if there is any.
	Private *overlaycapture.Layer `json:"private,omitempty"`
	// Archived is set if the container needs no capture, because its session has been paused.
	Archived bool `json:"archived,omitempty"`
}

// ending is how a run's workload ended.
type ending struct {
	receipt.Exit
	// Interrupted is set if grantfs ended the workload, so that files open for writing may be incomplete.
	Interrupted bool `json:"interrupted,omitempty"`
}

func (e *ending) kind() staging.Kind {
	if e.Interrupted {
		return staging.Stopped
	}
	return staging.Whole
}

// note is one line of a record.
type note struct {
	Capture *captureState `json:"capture,omitempty"`
	Ending  *ending       `json:"ending,omitempty"`
	// Secrets are further values that the run's containers may hold.
	Secrets []overlaycapture.Secret `json:"secrets,omitempty"`
}

// record is a header and the notes after it, as lines of JSON. It is only appended to, so that a crash can at worst
// tear the last line.
type record struct {
	header
	path string

	mu       sync.Mutex
	captures []captureState
	ending   *ending
	secrets  []overlaycapture.Secret
	// synced is set while the disk has every note.
	synced bool
}

func createRecord(d *dir, h header) (*record, error) {
	h.Version = formatVersion
	line, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	r := &record{header: h, path: d.join(recordName)}
	return r, os.WriteFile(r.path, line, 0o600)
}

// readRecord fails with fs.ErrNotExist if the run in dir did not get as far as writing its header.
func readRecord(dir string) (*record, error) {
	r := &record{path: filepath.Join(dir, recordName)}
	text, err := os.ReadFile(r.path)
	if err != nil {
		return nil, err
	}
	if len(text) == 0 {
		return nil, fs.ErrNotExist
	}
	first, rest, _ := bytes.Cut(text, []byte("\n"))
	err = json.Unmarshal(first, &r.header)
	if r.Version != formatVersion && r.Version != 0 {
		return nil, api.WithHint(fmt.Errorf("%s has version %d and this grantfs knows only %d", r.path, r.Version, formatVersion),
			"recover with the grantfs that wrote it")
	} else if err != nil || r.Version == 0 || r.Claims == nil {
		return nil, api.WithHint(fmt.Errorf("%s is damaged", r.path), "the run's changes are in "+dir+"; remove it to give them up")
	}
	for line := range bytes.Lines(rest) {
		var n note
		if json.Unmarshal(line, &n) == nil {
			r.apply(n)
		}
	}
	return r, nil
}

func (r *record) apply(n note) {
	r.secrets = append(r.secrets, n.Secrets...)
	if n.Ending != nil {
		r.ending = n.Ending
	}
	if c := n.Capture; c != nil && c.Number < len(r.captures) {
		r.captures[c.Number] = *c
	} else if c != nil {
		r.captures = append(r.captures, *c)
	}
}

func (r *record) append(n note) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.appendLocked(n)
}

func (r *record) appendLocked(n note) error {
	line, err := json.Marshal(n)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(r.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	r.synced = false
	// The newline comes first, in case a crash has torn the last line.
	if _, err := f.Write(append([]byte("\n"), line...)); err != nil {
		return err
	}
	r.apply(n)
	return nil
}

// addContainer notes a new container. One that restarts in a pod gets a name, and so a directory, of its own.
func (r *record) addContainer(c Container) (captureState, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.captures, func(old captureState) bool { return old.Name == c.Name }) {
		c.Name = fmt.Sprintf("%s.%d", c.Name, len(r.captures))
	}
	added := captureState{Container: c, Number: len(r.captures), Step: captureWaiting}
	return added, r.appendLocked(note{Capture: &added})
}

// unfinished returns the captures that are not done.
func (r *record) unfinished() []captureState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.captures), func(c captureState) bool { return c.Step == captureDone })
}

// sync makes the record survive a power cut. A workload waits for this only at its first fsync, and when it gets a
// secret.
func (r *record) sync() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.synced {
		return nil
	}
	path := r.path
	for range 5 { // the record, its directory, runs, the state directory, and the one that holds that
		if err := staging.SyncPath(path); err != nil {
			return err
		}
		path = filepath.Dir(path)
	}
	r.synced = true
	return nil
}
