package transfer

import (
	"bytes"
	"context"
	"io/fs"
	"sync"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/autorun"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// maxCompared is the largest file that is read to check it, or to see whether leaving it out makes a difference.
const maxCompared = 256 << 20

func (x *exporter) file(e api.Entry) autorun.File {
	return autorun.File{Name: x.name(e), Type: map[uint32]fs.FileMode{api.TypeDir: fs.ModeDir, api.TypeSymlink: fs.ModeSymlink}[e.Type()]}
}

// newGuard examines dir, to which the entries are about to be written.
func (x *exporter) newGuard(ctx context.Context, dir string, entries []api.Entry) (*autorun.Guard, error) {
	var files []autorun.File
	for _, e := range entries {
		if !x.excludes(below(x.Prefix, e.Path)) {
			files = append(files, x.file(e))
		}
	}
	return autorun.New(ctx, dir, files)
}

// decision is what becomes of an entry.
type decision int

const (
	// write means that the entry is copied.
	write decision = iota
	// keep means that what is there stays, because it is equivalent.
	keep
	// leaveOut means that the entry has been reported as an omission.
	leaveOut
)

// decide says what to do with e. have is what is at its local path now.
func (x *exporter) decide(ctx context.Context, s *Session, e, have api.Entry) (decision, error) {
	if !isDir(e) && !x.Force && unchanged(e, have) {
		return keep, nil
	}
	if x.Trust != nil && x.Trust(x.name(e)) {
		return write, nil
	}
	content := sync.OnceValues(func() ([]byte, error) {
		if e.Size > maxCompared {
			return nil, invalid("it is too large to check for what git would run")
		}
		var b bytes.Buffer
		err := s.Copy(ctx, &b, e, 0, -1)
		return b.Bytes(), err
	})
	reason, err := x.guard.Check(x.file(e), content)
	switch {
	case err != nil || reason == "":
		return write, err
	case isDir(e) && isDir(have), x.sameContent(e, have, content):
		return keep, nil
	case isDir(e) && have.Path == "" && !x.guard.Completes(x.file(e)):
		return write, nil
	}
	x.omit(Omission{Path: e.Path, Reason: reason, Hint: grant.PathFlag("--trust", x.name(e))})
	return leaveOut, nil
}

// sameContent reports whether a tool would find the same in e as in have.
func (x *exporter) sameContent(e, have api.Entry, content func() ([]byte, error)) bool {
	const executable = 0o100
	if unchanged(e, have) {
		return true
	}
	if e.Type() != api.TypeFile || have.Type() != api.TypeFile || e.Size != have.Size || (e.Perm()^have.Perm())&executable != 0 {
		return false
	}
	theirs, err := content()
	if err != nil {
		return false
	}
	ours, err := x.root.ReadFile(x.name(e))
	return err == nil && bytes.Equal(ours, theirs)
}
