package envd

import "time"

// The procedures on files. Contents go through the path /files instead.
const (
	FilesystemService = "/filesystem.Filesystem/"

	FilesystemStat             = FilesystemService + "Stat"
	FilesystemMakeDir          = FilesystemService + "MakeDir"
	FilesystemMove             = FilesystemService + "Move"
	FilesystemListDir          = FilesystemService + "ListDir"
	FilesystemRemove           = FilesystemService + "Remove"
	FilesystemWatchDir         = FilesystemService + "WatchDir"
	FilesystemCreateWatcher    = FilesystemService + "CreateWatcher"
	FilesystemGetWatcherEvents = FilesystemService + "GetWatcherEvents"
	FilesystemRemoveWatcher    = FilesystemService + "RemoveWatcher"
)

// PathRequest is the request of Stat, MakeDir and Remove.
type PathRequest struct {
	Path string `json:"path"`
}

// MoveRequest renames a file or a directory.
type MoveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

// EntryResponse is the reply of Stat, MakeDir and Move.
type EntryResponse struct {
	Entry *Entry `json:"entry"`
}

// FileType is what an entry is. The SDKs leave entries without one out of lists.
type FileType string

// The types of entries. A link has the type of its target, unless that is missing.
const (
	TypeFile      FileType = "FILE_TYPE_FILE"
	TypeDirectory FileType = "FILE_TYPE_DIRECTORY"
	TypeSymlink   FileType = "FILE_TYPE_SYMLINK"
)

// Entry describes a file.
type Entry struct {
	Name          string            `json:"name"`
	Type          FileType          `json:"type"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime,omitzero"`
	IsSymlink     bool              `json:"isSymlink,omitzero"`
	SymlinkTarget string            `json:"symlinkTarget,omitzero"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

// ListDirRequest lists Depth levels of a directory.
type ListDirRequest struct {
	Path  string `json:"path"`
	Depth uint32 `json:"depth"`
}

// ListDirResponse has a directory's entries, each directory before its contents.
type ListDirResponse struct {
	Entries []*Entry `json:"entries"`
}

// WatchRequest is the request of WatchDir and CreateWatcher.
type WatchRequest struct {
	Path         string `json:"path"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
}

// FileEvent is a change. Name is relative to the watched directory.
type FileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *Entry `json:"entry,omitzero"`
}

// WatchDirResponse has one of its fields.
type WatchDirResponse struct {
	Start      *Empty     `json:"start,omitzero"`
	Filesystem *FileEvent `json:"filesystem,omitzero"`
	KeepAlive  *Empty     `json:"keepalive,omitzero"`
}

// Watcher names a watch that its client polls.
type Watcher struct {
	WatcherID string `json:"watcherId"`
}

// WatcherEvents has the changes since the last poll.
type WatcherEvents struct {
	Events []FileEvent `json:"events"`
}
