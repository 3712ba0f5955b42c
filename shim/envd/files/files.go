// Package files serves envd's procedures on files, and the paths /files and /health. It runs inside the sandbox and
// makes ordinary system calls, so it can do only what a command could, and sees at once what commands have written.
package files

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"syscall"

	"connectrpc.com/connect"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/envd/account"
)

// maxEntries limits a listing.
const maxEntries = 100_000

// Register adds the procedures and paths to mux. Relative paths start at the process's directory.
func Register(mux *http.ServeMux) {
	envd.HandleCall(mux, envd.FilesystemStat, asUser(stat))
	envd.HandleCall(mux, envd.FilesystemMakeDir, asUser(makeDir))
	envd.HandleCall(mux, envd.FilesystemMove, asUser(move))
	envd.HandleCall(mux, envd.FilesystemListDir, asUser(listDir))
	envd.HandleCall(mux, envd.FilesystemRemove, asUser(remove))

	w := newWatches()
	envd.HandleReplies(mux, envd.FilesystemWatchDir, w.stream)
	envd.HandleCall(mux, envd.FilesystemCreateWatcher, w.create)
	envd.HandleCall(mux, envd.FilesystemGetWatcherEvents, w.poll)
	envd.HandleCall(mux, envd.FilesystemRemoveWatcher, w.remove)

	mux.Handle("GET /files", transfer(download))
	mux.Handle("POST /files", transfer(upload))
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
}

// asUser makes a procedure act as the user that its request names.
func asUser[Req, Res any](serve func(*account.Account, *Req) (*Res, error)) func(context.Context, *Req) (*Res, error) {
	return func(ctx context.Context, req *Req) (res *Res, err error) {
		user, err := account.Lookup(envd.User(ctx))
		if err != nil {
			return nil, err
		}
		err = user.Do(func() (err error) {
			res, err = serve(user, req)
			return err
		})
		return res, err
	}
}

func stat(user *account.Account, req *envd.PathRequest) (*envd.EntryResponse, error) {
	path, err := user.Path(req.Path)
	if err != nil {
		return nil, err
	}
	entry, err := newDescriber().describe(path)
	if errors.Is(err, syscall.ENOTDIR) {
		err = syscall.ENOENT // the SDKs ask in this way whether a file exists
	}
	return &envd.EntryResponse{Entry: entry}, failure("find", path, err)
}

func makeDir(user *account.Account, req *envd.PathRequest) (*envd.EntryResponse, error) {
	path, err := user.Path(req.Path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, connect.NewError(connect.CodeAlreadyExists, api.Errorf(api.CodeConflict, "the directory %q exists", path))
	}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, failure("make the directory", path, err)
	}
	return stat(user, req)
}

// named is Path for a file that is about to be changed. An empty name would mean the whole workspace.
func named(user *account.Account, name string) (string, error) {
	if name == "" {
		return "", api.Errorf(api.CodeInvalid, "the request names no file")
	}
	return user.Path(name)
}

func move(user *account.Account, req *envd.MoveRequest) (*envd.EntryResponse, error) {
	from, err := named(user, req.Source)
	if err != nil {
		return nil, err
	}
	to, err := named(user, req.Destination)
	if err != nil {
		return nil, err
	}
	if _, err := os.Lstat(from); err != nil {
		return nil, failure("move", from, err)
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return nil, failure("make the directory", filepath.Dir(to), err)
	}
	if err := os.Rename(from, to); err != nil {
		return nil, failure("move a file to", to, err)
	}
	return stat(user, &envd.PathRequest{Path: to})
}

func remove(user *account.Account, req *envd.PathRequest) (*envd.Empty, error) {
	path, err := named(user, req.Path)
	if err != nil {
		return nil, err
	}
	return &envd.Empty{}, failure("remove", path, os.RemoveAll(path))
}

func listDir(user *account.Account, req *envd.ListDirRequest) (*envd.ListDirResponse, error) {
	path, err := user.Path(req.Path)
	if err != nil {
		return nil, err
	}
	l := listing{describer: newDescriber()}
	if err := l.add(path, max(req.Depth, 1)); err != nil {
		return nil, failure("list", path, err)
	}
	return &envd.ListDirResponse{Entries: l.entries}, nil
}

type listing struct {
	*describer
	entries []*envd.Entry
}

// add lists depth levels of dir. Below dir it follows no links, and passes over what has gone or may not be read.
func (l *listing) add(dir string, depth uint32) error {
	children, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if len(l.entries)+len(children) > maxEntries {
		return api.WithHint(api.Errorf(api.CodeInvalid, "the listing has more than %d entries", maxEntries), "list fewer levels, or run find")
	}
	for _, child := range children {
		entry, err := l.describe(filepath.Join(dir, child.Name()))
		if err == nil {
			l.entries = append(l.entries, entry)
			if depth > 1 && child.IsDir() {
				err = l.add(entry.Path, depth-1)
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

// failure explains an error of a system call. It keeps nil, and an error that is explained already.
func failure(action, path string, err error) error {
	if err == nil || api.CodeOf(err) != "" {
		return err
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return api.Errorf(api.CodeInvalid, "cannot %s %q: %v", action, path, err)
	}
	e := api.Errorf(api.CodeInternal, "cannot %s %q: %v", action, path, errno)
	switch errno {
	case syscall.ENOENT:
		e.Code = api.CodeNotFound
	case syscall.EACCES, syscall.EPERM, syscall.EROFS:
		e.Code, e.Hint = api.CodeDenied, "`grantfs whoami` in the sandbox shows what its grant allows"
	case syscall.EXDEV:
		e.Code, e.Hint = api.CodeInvalid, "run mv, which copies"
	case syscall.EINVAL, syscall.EISDIR, syscall.ENOTDIR, syscall.EEXIST, syscall.ENOTEMPTY, syscall.ELOOP, syscall.ENAMETOOLONG,
		syscall.EILSEQ, syscall.ENOTSUP, syscall.ENXIO:
		e.Code = api.CodeInvalid
	case syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG:
		return fullError{e}
	}
	return e
}

// fullError says that there is no room, for which the SDKs have an error of their own.
type fullError struct{ error }

func (e fullError) Unwrap() error { return e.error }
