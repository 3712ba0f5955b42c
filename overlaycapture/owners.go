package overlaycapture

import (
	"encoding/binary"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// overflowID is the owner that a user namespace shows in place of one that it does not map.
const overflowID = 65534

// IDMap maps a container's users or groups to the node's. An empty one leaves them as they are.
type IDMap []specs.LinuxIDMapping

// inside returns the container's number for one of the node's.
func (m IDMap) inside(id uint32) uint32 {
	if len(m) == 0 {
		return id
	}
	for _, r := range m {
		if id >= r.HostID && id-r.HostID < r.Size {
			return r.ContainerID + id - r.HostID
		}
	}
	return overflowID
}

// mapOwners gives n, if there is one, the owners that the container saw.
func (o Overlay) mapOwners(n *node) {
	if n != nil {
		n.Uid, n.Gid = o.UIDs.inside(n.Uid), o.GIDs.inside(n.Gid)
	}
}

// capabilitiesInside returns a file's capabilities as the container saw them. Those that are set in a user namespace are
// stored in revision 3, which is revision 2 followed by the node's number for that namespace's root.
func (m IDMap) capabilitiesInside(stored []byte) []byte {
	const revisionAt, revision2Size, revision3Size = 3, 20, 24
	if len(stored) != revision3Size || m.inside(binary.LittleEndian.Uint32(stored[revision2Size:])) != 0 {
		return stored
	}
	stored[revisionAt] = 2
	return stored[:revision2Size]
}
