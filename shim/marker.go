package shim

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/grantfs/grantfs/grantd/conf"
)

const (
	markerFile    = "grantfs.json"
	markerVersion = 1
)

// marker is what a shim leaves in a container's bundle for the process that cleans up after it.
type marker struct {
	Version int       `json:"version"`
	Node    conf.Node `json:"node"`
	Run     string    `json:"run"`
	InPod   bool      `json:"in_pod,omitempty"`
	// Freezer is the cgroup of a container under gVisor.
	Freezer string `json:"freezer,omitempty"`
	// Exit is absent until the container's changes have been published or held.
	Exit *exit `json:"exit,omitempty"`
	// Deleted is set once runc has nothing left of the container.
	Deleted bool `json:"deleted,omitempty"`
}

// exit is a container's end as clients see it.
type exit struct {
	Pid    uint32    `json:"pid"`
	Status uint32    `json:"status"`
	At     time.Time `json:"at"`
}

// write replaces the bundle's marker in one step. A bundle does not outlive a boot, so there is nothing to sync.
func (m marker) write(bundle string) error {
	m.Version = markerVersion
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	file := filepath.Join(bundle, markerFile)
	if err := os.WriteFile(file+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}

func readMarker(bundle string) (marker, error) {
	file := filepath.Join(bundle, markerFile)
	m, err := readJSON[marker](file)
	if err == nil && m.Version != markerVersion {
		return marker{}, fmt.Errorf("%s has version %d, which this shim does not know", file, m.Version)
	}
	return m, err
}

func readJSON[T any](file string) (T, error) {
	var value T
	data, err := os.ReadFile(file)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s: %w", file, err)
	}
	return value, nil
}
