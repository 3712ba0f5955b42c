package files

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/moby/sys/user"

	"github.com/grantfs/grantfs/shim/envd"
)

// describer describes files. It remembers the names of owners, so it serves one request.
type describer struct{ users, groups map[uint32]string }

func newDescriber() *describer {
	return &describer{users: map[uint32]string{}, groups: map[uint32]string{}}
}

func (d *describer) describe(path string) (*envd.Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	entry := &envd.Entry{
		Name: info.Name(), Type: envd.TypeFile, Path: path, Size: info.Size(),
		Mode: uint32(info.Mode().Perm()), Permissions: info.Mode().String(),
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		entry.Owner, entry.Group = d.user(stat.Uid), d.group(stat.Gid)
	}
	// The protocol has no way to write other years.
	if modified := info.ModTime().UTC(); modified.Year() >= 1 && modified.Year() <= 9999 {
		entry.ModifiedTime = modified
	}
	if info.Mode()&os.ModeSymlink != 0 {
		entry.IsSymlink = true
		// The SDKs' own tests expect the full path of what a link leads to. One that leads nowhere has only its text.
		entry.SymlinkTarget, err = filepath.EvalSymlinks(path)
		if err == nil {
			info, err = os.Stat(entry.SymlinkTarget)
		}
		if err != nil {
			entry.Type = envd.TypeSymlink
			entry.SymlinkTarget, err = os.Readlink(path)
			return entry, err
		}
	}
	if info.IsDir() {
		entry.Type = envd.TypeDirectory
	} else {
		entry.Metadata = readMetadata(path)
	}
	return entry, nil
}

func (d *describer) user(id uint32) string {
	if d.users[id] == "" {
		found, _ := user.LookupUid(int(id)) // the number will do
		d.users[id] = cmp.Or(found.Name, strconv.Itoa(int(id)))
	}
	return d.users[id]
}

func (d *describer) group(id uint32) string {
	if d.groups[id] == "" {
		found, _ := user.LookupGid(int(id)) // the number will do
		d.groups[id] = cmp.Or(found.Name, strconv.Itoa(int(id)))
	}
	return d.groups[id]
}
