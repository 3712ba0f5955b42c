package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/fsnotify/fsnotify"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/envd/account"
)

// maxEvents limits the changes that wait for a watch's client.
const maxEvents = 10_000

var errOverflow = &api.Error{
	Code: api.CodeStale, Message: "the watch has ended: files changed faster than its client read of it",
	Hint: "list the directory, and watch it again",
}

var eventTypes = []struct {
	op   fsnotify.Op
	name string
}{
	{fsnotify.Create, "EVENT_TYPE_CREATE"}, {fsnotify.Write, "EVENT_TYPE_WRITE"}, {fsnotify.Chmod, "EVENT_TYPE_CHMOD"},
	{fsnotify.Rename, "EVENT_TYPE_RENAME"}, {fsnotify.Remove, "EVENT_TYPE_REMOVE"},
}

// watch follows the changes in a directory.
type watch struct {
	req     *envd.WatchRequest
	user    *account.Account
	root    string
	inotify *fsnotify.Watcher
	// events is closed when the watch has ended, and err then says why.
	events chan envd.FileEvent
	err    error
}

// openWatch returns a watch that notices changes from now on. The caller must call run.
func openWatch(user *account.Account, req *envd.WatchRequest) (*watch, error) {
	root, err := user.Path(req.Path)
	if err != nil {
		return nil, err
	}
	w := &watch{req: req, user: user, root: root, events: make(chan envd.FileEvent, maxEvents)}
	if w.inotify, err = fsnotify.NewWatcher(); err != nil {
		return nil, failure("watch", root, err)
	}
	if err := user.Do(func() error { return w.add(root, false) }); err != nil {
		w.inotify.Close()
		return nil, failure("watch", root, err)
	}
	return w, nil
}

// add watches dir and, in a recursive watch, the directories in it. If dir is new, it reports what is already there.
func (w *watch) add(dir string, isNew bool) error {
	if _, err := os.Stat(dir + "/."); err != nil {
		return err
	}
	if err := w.inotify.Add(dir); errors.Is(err, syscall.ENOSPC) {
		return api.WithHint(api.Errorf(api.CodeInvalid, "cannot watch %q: the machine allows no more watches", dir), "watch a smaller directory")
	} else if err != nil || !w.req.Recursive {
		return err
	}
	children, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, child := range children {
		path := filepath.Join(dir, child.Name())
		if isNew {
			if err := w.report(fsnotify.Event{Name: path, Op: fsnotify.Create}); err != nil {
				return err
			}
		}
		if child.IsDir() {
			if err := w.addBelow(path, isNew); err != nil {
				return err
			}
		}
	}
	return nil
}

// addBelow is add for a directory below the root, which may have gone or be closed to the user.
func (w *watch) addBelow(dir string, isNew bool) error {
	err := w.add(dir, isNew)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

// run fills events until ctx ends or the watch fails.
func (w *watch) run(ctx context.Context) {
	defer close(w.events)
	defer w.inotify.Close()
	for w.err == nil {
		select {
		case event := <-w.inotify.Events:
			w.err = failure("watch", event.Name, w.user.Do(func() error { return w.handle(event) }))
		case err := <-w.inotify.Errors:
			if errors.Is(err, fsnotify.ErrEventOverflow) {
				w.err = errOverflow
			} else if !errors.Is(err, syscall.EINVAL) { // which only says that a moved directory has gone since
				w.err = failure("watch", w.root, err)
			}
		case <-ctx.Done():
			w.err = ctx.Err()
		}
	}
}

func (w *watch) handle(event fsnotify.Event) error {
	if err := w.report(event); err != nil || !w.req.Recursive {
		return err
	}
	if event.Has(fsnotify.Rename) {
		// Directories that have moved would go on reporting under their old names.
		for _, dir := range w.inotify.WatchList() {
			if strings.HasPrefix(dir+"/", event.Name+"/") {
				_ = w.inotify.Remove(dir) // it may have gone since
			}
		}
	}
	if event.Has(fsnotify.Create) {
		if info, err := os.Lstat(event.Name); err == nil && info.IsDir() {
			return w.addBelow(event.Name, true)
		}
	}
	return nil
}

func (w *watch) report(event fsnotify.Event) error {
	name, err := filepath.Rel(w.root, event.Name)
	if err != nil {
		return nil // fsnotify gives no name for a directory that is no longer watched
	}
	change := envd.FileEvent{Name: name}
	if w.req.IncludeEntry && !event.Has(fsnotify.Remove|fsnotify.Rename) {
		change.Entry, _ = newDescriber().describe(event.Name) // it may have gone since
	}
	for _, kind := range eventTypes {
		if !event.Has(kind.op) {
			continue
		}
		change.Type = kind.name
		select {
		case w.events <- change:
		default:
			return errOverflow
		}
	}
	return nil
}
