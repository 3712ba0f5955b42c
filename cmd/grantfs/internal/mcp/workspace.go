package mcp

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/grant"
)

// maxFileCalls bounds how many calls work on files at once. A call of a few bytes can take megabytes of memory.
const maxFileCalls = 8

// workspace is the tools that work on files.
type workspace struct {
	opened *transfer.Session
	slots  *semaphore.Weighted
	// changing serialises the session's changes, because in review mode no store checks their conditions.
	changing sync.Mutex
}

func addWorkspace(s *server, session *transfer.Session) {
	w := &workspace{opened: session, slots: semaphore.NewWeighted(maxFileCalls)}
	add(s, "list", readOnly, "List one directory, in order of name. To find files at any depth, use search.", limited(w, w.list))
	add(s, "search", readOnly, "Find the lines that match a regular expression or, with no pattern, the files that match a glob.", limited(w, w.search))
	add(s, "read", readOnly, "Read up to 32 KiB of a file, and get its version. Bytes that are not UTF-8 text come as base64.", limited(w, w.read))
	if !session.Claims().Mode.Writes() {
		return
	}
	add(s, "write", destructive, "Create a file, with its directories, or replace all of one that you have read.", limited(w, w.write))
	add(s, "edit", destructive, "Replace an exact piece of text in a file that you have read. The reply has the version for the next edit.", limited(w, w.edit))
	add(s, "delete", destructive, "Delete a file or link that you have read. It does not delete directories.", limited(w, w.delete))
}

// limited makes a tool's calls wait for a slot.
func limited[In, Out any](w *workspace, do handler[In, Out]) handler[In, Out] {
	return func(ctx context.Context, in In) (out Out, _ error) {
		if err := w.slots.Acquire(ctx, 1); err != nil {
			return out, err
		}
		defer w.slots.Release(1)
		return do(ctx, in)
	}
}

// at returns the session under the grant now in force, and a typed path in the workspace's form.
func (w *workspace) at(ctx context.Context, typed string) (*transfer.Session, string, error) {
	path, err := grant.CleanPath(typed)
	if err != nil {
		return nil, "", err
	}
	session, err := w.opened.Renewed(ctx)
	return session, path, err
}
