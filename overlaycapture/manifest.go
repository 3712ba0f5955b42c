package overlaycapture

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/grantfs/grantfs/grantd/receipt"
)

// The names of a capture's outputs.
const (
	FilesDir     = receipt.CaptureFiles
	LayerName    = receipt.CaptureLayer
	ManifestName = receipt.CaptureManifest
)

// ManifestVersion is the version of the manifest's format. Version 1 has no private state.
const ManifestVersion = 2

// Manifest lists every addition, change and deletion, with each directory before its contents.
type Manifest struct {
	Version int    `json:"version"`
	Layer   *Layer `json:"layer,omitempty"`
	// Private is the layer of private state, which is not among the outputs.
	Private *Layer `json:"private,omitempty"`
	// Incomplete, if set, is why the list ends early.
	Incomplete string  `json:"incomplete,omitempty"`
	Entries    []Entry `json:"entries"`
}

// Layer describes the OCI layer, in the terms of an image's manifest and configuration.
type Layer struct {
	MediaType string `json:"media_type"`
	Digest    string `json:"digest"`
	DiffID    string `json:"diff_id"`
	Size      int64  `json:"size"`
	// Held, if set, is why the layer is not published.
	Held string `json:"held,omitempty"`
}

// Change says how a path differs from the image.
type Change string

// The kinds of change. A deleted directory stands for all that was below it.
const (
	Added    Change = "added"
	Modified Change = "modified"
	Deleted  Change = "deleted"
)

// Type is the type of a file.
type Type string

// The types of file.
const (
	File    Type = "file"
	Dir     Type = "dir"
	Symlink Type = "symlink"
	FIFO    Type = "fifo"
	Socket  Type = "socket"
	Device  Type = "device"
)

// Place says where a change went.
type Place string

// The places.
const (
	InFiles    Place = "fs"       // an output at FilesDir/PATH
	InLayer    Place = "layer"    // a member of the layer
	Private    Place = "private"  // it and all below it are in the layer of private state
	InManifest Place = "manifest" // the entry says all that there is to say
	Held       Place = "held"     // an output at FilesDir/PATH that must not be published
	Skipped    Place = "skipped"  // nowhere
)

// Entry is one change. Only what is published has its digest or target here.
type Entry struct {
	// Path is relative to the root. If Quoted is set it was not UTF-8, and is a Go string literal.
	Path   string `json:"path"`
	Quoted bool   `json:"quoted,omitempty"`
	Change Change `json:"change"`
	Type   Type   `json:"type"`
	Place  Place  `json:"place"`
	Reason string `json:"reason,omitempty"`
	// Mode holds the permission, set-id and sticky bits.
	Mode   uint32    `json:"mode,omitempty"`
	UID    uint32    `json:"uid,omitempty"`
	GID    uint32    `json:"gid,omitempty"`
	Mtime  time.Time `json:"mtime,omitzero"`
	Size   int64     `json:"size,omitempty"`
	SHA256 string    `json:"sha256,omitempty"`
	Target string    `json:"target,omitempty"`
}

// ReadManifest decodes a manifest, and refuses a version that it does not know.
func ReadManifest(r io.Reader) (*Manifest, error) {
	var m Manifest
	if err := json.NewDecoder(r).Decode(&m); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", ManifestName, err)
	}
	if m.Version < 1 || m.Version > ManifestVersion {
		return nil, fmt.Errorf("cannot read %s: it has version %d and this grantfs knows only up to %d; upgrade grantfs",
			ManifestName, m.Version, ManifestVersion)
	}
	return &m, nil
}
