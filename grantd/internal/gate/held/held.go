// Package held keeps the changes that runs hold instead of publishing. They live in the bucket, so they need no ledger.
//
// A run's held changes are in Dir/RUN/: their content under data/, and under log/ a segment for each cut, apply and discard.
package held

import (
	"cmp"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const (
	// Dir has a directory for each run that holds changes.
	Dir = grant.Reserved + "/held/"
	// ResumedSuffix ends the write ids of the changes that a run took over from another.
	ResumedSuffix = ".resumed"
	// ReasonFollows is why a change is held that has no conflict of its own.
	ReasonFollows = "another change of this run is in conflict"

	versionPrefix = "held-"
	// forkPrefix is followed by the fork's id and a dash.
	forkPrefix = "fork-"
)

// Version returns the version that a write gets if it is held.
func Version(writeID string) string { return versionPrefix + objects.VersionName("", writeID)[:24] }

// ForkVersion returns the version that a write gets in a fork.
func ForkVersion(fork, writeID string) string {
	return forkPrefix + fork + "-" + objects.VersionName("", writeID)[:24]
}

// ForkOf returns the id of the fork that holds a version, or "" if it is no fork's.
func ForkOf(version string) string {
	rest, ok := strings.CutPrefix(version, forkPrefix)
	if !ok {
		return ""
	}
	id, _, _ := strings.Cut(rest, "-")
	return id
}

// IsVersion reports whether a version is that of content that a run or a fork holds, which is never in the workspace itself.
func IsVersion(version string) bool { return IsRunVersion(version) || ForkOf(version) != "" }

// IsRunVersion reports whether a version is that of content that a run holds.
func IsRunVersion(version string) bool { return strings.HasPrefix(version, versionPrefix) }

// Key returns the key of content that a fork holds, or else the run holder.
func Key(ws grant.Workspace, holder, path, version string) string {
	if id := ForkOf(version); id != "" {
		return ws.Key(ledger.ForkDir(id) + objects.VersionName(path, version))
	}
	return dataDir(ws, holder) + objects.VersionName(path, version)
}

func dataDir(ws grant.Workspace, holder string) string { return ws.Key(Dir + holder + "/data/") }
func logDir(ws grant.Workspace, holder string) string  { return ws.Key(Dir + holder + "/log/") }

// Author says under whose authority changes were made.
type Author struct {
	Agent string `json:"agent"`
	User  string `json:"user"`
	Grant string `json:"grant"`
}

// Gave reports whether c is the author's grant, or was delegated from it.
func (a Author) Gave(c *grant.Claims) bool {
	return c.ID == a.Grant || slices.Contains(c.Chain, a.Grant)
}

// IsAgent reports whether the author is an agent with one of names. A person whose own mount was held is not an agent.
func (a Author) IsAgent(names ...string) bool {
	return a.Agent != a.User && slices.Contains(names, a.Agent)
}

// Entry is a held change. Base is the version that the run saw, and Expect the one that applying it replaces.
type Entry struct {
	Op          api.Op   `json:"op"`
	Path        string   `json:"path"`
	WriteID     string   `json:"write_id"`
	Base        string   `json:"base,omitempty"`
	Expect      string   `json:"expect,omitempty"`
	Version     string   `json:"version,omitempty"`
	Size        int64    `json:"size,omitempty"`
	SHA256      string   `json:"sha256,omitempty"`
	Attr        api.Attr `json:"attr,omitzero"`
	Target      string   `json:"target,omitempty"`
	Empty       bool     `json:"empty,omitempty"`
	ContentType string   `json:"content_type,omitempty"`
	// CaptureDir is the directory that holds the captures, if the change belongs to one.
	CaptureDir string `json:"capture,omitempty"`
	// Incomplete means that some of the file's bytes are lost.
	Incomplete bool   `json:"lost,omitempty"`
	Reason     string `json:"reason"`
	// Unready means that the node asked for the hold, as it does for a file that may be half written.
	Unready bool `json:"unready,omitempty"`
	// Synced means that the run fsynced some held version of the file, so that its other changes may depend on it.
	Synced bool `json:"synced,omitempty"`

	// Time is when it was held, in Unix nanoseconds. It orders the changes of the runs under one grant.
	Time int64 `json:"time,omitempty"`
	// OnSibling means that Base is a version that another of those runs holds, so that applying it takes a merge.
	OnSibling bool `json:"on_sibling,omitempty"`

	// Logged means that the run has an event for the change, or for an earlier one in its slot.
	Logged bool `json:"-"`
}

// Slot returns the slot that the entry changes.
func (e *Entry) Slot() ledger.Slot { return ledger.SlotOf(e.Op, e.Path) }

// Implicit reports whether the change only records the attributes of a directory that has files. Such changes are not
// shown; they go along with the files.
func (e *Entry) Implicit() bool { return e.Op == api.OpMkdir && !e.Empty }

// Shown returns the entry as clients see it.
func (e *Entry) Shown() api.HeldChange {
	return api.HeldChange{
		Op: e.Op, Entry: api.Entry{Path: e.Path, Version: e.Version, Size: e.Size, Attr: e.Attr, Target: e.Target, Incomplete: e.Incomplete},
		SHA256: e.SHA256, Base: e.Expect, Reason: e.Reason, Capture: e.CaptureDir != "",
	}
}

// Stored returns what a put or a mkdir leaves. As in the workspace, a directory has a version if it exists without files.
func (e *Entry) Stored() api.Entry {
	stored := e.Shown().Entry
	if e.Empty {
		stored.Version = Version(e.WriteID)
	}
	return stored
}

// compare orders entries by path, and a removal before a creation.
func compare(a, b *Entry) int {
	rank := func(e *Entry) int {
		return slices.Index([]api.Op{api.OpDelete, api.OpRmdir, api.OpMkdir, api.OpPut}, e.Op)
	}
	return cmp.Or(strings.Compare(a.Path, b.Path), rank(a)-rank(b))
}
