package dircache

import "github.com/grantfs/grantfs/grantd/api"

// Users translates between the node's ids, which the client uses, and the owners that the bucket keeps.
type Users struct {
	// UID and GID are those with which the run starts. Its files are stored with no owner, and so belong to the next run.
	UID, GID uint32
	// Root is the node's id for the root of the workload's user namespace, whose users and groups follow it in order.
	Root uint32
}

// Owner returns what the bucket keeps for a file with those ids.
func (u Users) Owner(uid, gid uint32) api.FileOwner {
	if uid == u.UID && gid == u.GID || uid < u.Root || gid < u.Root {
		return ""
	}
	return api.NewFileOwner(uid-u.Root, gid-u.Root)
}

func (u Users) idsOf(o api.FileOwner) (uid, gid uint32) {
	if uid, gid, ok := o.IDs(); ok {
		return u.Root + uid, u.Root + gid
	}
	return u.UID, u.GID
}
