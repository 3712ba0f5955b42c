// Package control is how the sandbox service talks to a sandbox's shim: HTTP/2 without encryption, on a connection that
// only the service can make. It does no authentication of its own.
package control

import (
	"net/http"
	"time"

	"github.com/grantfs/grantfs/shim/envd"
)

// The paths of the endpoint.
const (
	// EnvdPath is where a session serves the protocol of package envd.
	EnvdPath = "/envd"
	// PortsPath, and a port's number, is a connection to the sandbox's loopback, whose bytes are the two bodies.
	PortsPath = "/ports/"
	// These are the other paths that a session's owner may call directly.
	CommandPath = "/command"
	HoldPath    = "/hold"
	LayerPath   = "/layer"
	SyncPath    = "/sync"
	UsagePath   = "/usage"

	beginPath    = "/begin"
	memoryPath   = "/memory"
	pausePath    = "/pause"
	snapshotPath = "/snapshot"
	stopPath     = "/stop"
	timeoutPath  = "/timeout"
	wakePath     = "/wake"
)

// StopRequest asks for the end of a sandbox.
type StopRequest struct {
	// Grace is how long its processes have between SIGTERM and SIGKILL. With zero they are killed at once.
	Grace time.Duration `json:"grace_ns,omitempty"`
	// Status is that of a session that is killed at once.
	Status int `json:"status,omitempty"`
}

// SnapshotRequest asks for a snapshot. ID comes from api.NewID, and Name is optional.
type SnapshotRequest struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
}

// Usage is what a sandbox and those that it spawned use now.
type Usage struct {
	// CPU is the processor time so far.
	CPU time.Duration `json:"cpu_ns"`
	// Memory and Disk are in bytes.
	Memory int64 `json:"memory"`
	Disk   int64 `json:"disk"`
}

// These bound the memory for each stream, and let every stream of a connection wait without stalling the others.
const (
	// MaxStreams is how many calls one connection carries at once.
	MaxStreams   = 250
	streamBuffer = 256 << 10
)

// HTTP2 returns the settings for either end of a connection: unencrypted HTTP/2 alone, with bounded buffers.
func HTTP2() (*http.Protocols, *http.HTTP2Config) {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return protocols, &http.HTTP2Config{
		MaxConcurrentStreams: MaxStreams, MaxReceiveBufferPerStream: streamBuffer, MaxReceiveBufferPerConnection: MaxStreams * streamBuffer,
		MaxReadFrameSize: envd.PieceSize,
	}
}
