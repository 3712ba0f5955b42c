package git

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// Owner is the user to whom new files in a repository must belong. The zero value is this process's own user.
type Owner struct {
	credential *syscall.Credential
	env        []string
}

// OwnerOf returns the user who ran sudo, if dir is theirs. Files of root's in their repository would lock them out of it.
func OwnerOf(dir string) (Owner, error) {
	var st syscall.Stat_t
	if err := syscall.Stat(dir, &st); err != nil {
		return Owner{}, err
	}
	uid := strconv.Itoa(int(st.Uid))
	if os.Geteuid() != 0 || st.Uid == 0 || os.Getenv("SUDO_UID") != uid {
		return Owner{}, nil
	}
	o := Owner{credential: &syscall.Credential{Uid: st.Uid, Gid: st.Gid}, env: []string{"HOME=/", "XDG_CONFIG_HOME="}}
	// A user whom /etc/passwd lacks gets no other groups and no global configuration.
	if account, err := user.LookupId(uid); err == nil {
		o.env[0] = "HOME=" + account.HomeDir
		groups, _ := account.GroupIds()
		for _, group := range groups {
			if gid, err := strconv.ParseUint(group, 10, 32); err == nil {
				o.credential.Groups = append(o.credential.Groups, uint32(gid))
			}
		}
	}
	return o, nil
}

func (o Owner) give(path string) error {
	if o.credential == nil {
		return nil
	}
	return os.Lchown(path, int(o.credential.Uid), int(o.credential.Gid))
}

// MkdirAll makes a directory and its parents.
func (o Owner) MkdirAll(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := o.MkdirAll(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return o.give(dir)
}

// Open opens a file for writing, after making it and its directory if need be. flag adds to os.OpenFile's flags.
func (o Owner) Open(path string, flag int) (*os.File, error) {
	if err := o.MkdirAll(filepath.Dir(path)); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW|flag, 0o666)
	if err != nil {
		return nil, err
	}
	if err := o.give(path); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Store writes the rest of content to a file.
func (o Owner) Store(path string, content io.Reader) error {
	f, err := o.Open(path, os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

// Replace gives a file that content in one step. A file that has it already keeps its time.
func (o Owner) Replace(path, content string) error {
	if old, err := os.ReadFile(path); err == nil && string(old) == content {
		return nil
	}
	f, err := o.Open(path+".new", os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

// TempDir makes a new directory that no other user can enter. Its path has no link in it.
func (o Owner) TempDir() (string, error) {
	dir, err := os.MkdirTemp("", "grantfs-git-")
	if err != nil {
		return "", err
	}
	if err := o.give(dir); err != nil {
		return "", errors.Join(err, os.Remove(dir))
	}
	return filepath.EvalSymlinks(dir)
}
