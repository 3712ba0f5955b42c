// Package account finds the account of the image that a request to a session acts as.
package account

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/user"

	"github.com/grantfs/grantfs/grantd/api"
)

// sdkDefault is the name that older SDKs send when their caller gave none.
const sdkDefault = "user"

// Account is a user with groups.
type Account struct {
	// Name is empty if the image has none for UID.
	Name     string
	UID, GID int
	Groups   []int
	Home     string
	// Own says that this is the process's own account, so nothing has to change.
	Own bool
}

// Lookup finds USER or USER:GROUP, as names or numbers. The empty name is the process's own account, and so is the
// SDKs' default if the image lacks it.
func Lookup(spec string) (*Account, error) {
	own := &Account{UID: os.Geteuid(), GID: os.Getegid(), Home: cmp.Or(os.Getenv("HOME"), "/"), Own: true}
	if spec == "" {
		return own, nil
	}
	found, err := find(spec)
	switch {
	case err != nil && spec == sdkDefault:
		return own, nil
	case err != nil:
		return nil, &api.Error{
			Code: api.CodeInvalid, Message: fmt.Sprintf("cannot act as %q: the image has no such user or group", spec),
			Hint: "give a name from its /etc/passwd, or a number",
		}
	case found.Uid == own.UID && (found.Gid == own.GID || !strings.Contains(spec, ":")):
		return own, nil
	case own.UID != 0:
		return nil, &api.Error{
			Code: api.CodeDenied, Message: fmt.Sprintf("cannot act as %q: the sandbox runs as user %d, who cannot become another", spec, own.UID),
			Hint: "start the sandbox as root",
		}
	}
	named, _ := user.LookupUid(found.Uid) // a number needs no entry
	return &Account{Name: named.Name, UID: found.Uid, GID: found.Gid, Groups: found.Sgids, Home: found.Home}, nil
}

func find(spec string) (*user.ExecUser, error) {
	if spec == "root" {
		spec = "0" // which needs no /etc/passwd
	}
	return user.GetExecUserPath(spec, &user.ExecUser{Home: "/"}, "/etc/passwd", "/etc/group")
}

// Path makes a path absolute: ~ is the account's home, and a relative path starts at the process's directory.
func (a *Account) Path(name string) (string, error) {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = a.Home + name[1:]
	}
	return filepath.Abs(name)
}
