package overlaycapture

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

func TestOwnersAreThoseOfTheUserNamespace(t *testing.T) {
	const rootUID, rootGID = 100000, 200000
	shift := fmt.Sprintf("chown -R %d:%d bin;", rootUID, rootGID)
	// CAP_NET_BIND_SERVICE, as it is stored outside a user namespace.
	bindService := append([]byte{1, 0, 0, 2, 0, 4}, make([]byte, 14)...)

	for name, idMapped := range map[string]bool{"a shifted copy of the image": false, "an id-mapped image": true} {
		t.Run(name, func(t *testing.T) {
			image := "mkdir bin; touch bin/same bin/given;"
			if !idMapped {
				image += shift
			}
			s := newSandbox(t, image)
			s.UIDs, s.GIDs, s.IDMapped = IDMap{{HostID: rootUID, Size: 1000}}, IDMap{{HostID: rootGID, Size: 1000}}, idMapped
			s.run("touch bin/server;" + shift + fmt.Sprintf("touch bin/unmapped; chown %d:%d bin/given", rootUID+7, rootGID+8))
			stored := binary.LittleEndian.AppendUint32(slices.Clone(bindService), rootUID)
			stored[3] = 3
			s.must(syscall.Setxattr(filepath.Join(s.Upper, "bin/server"), capabilities, stored, 0))

			var got []string
			layer := tar.NewReader(bytes.NewReader(s.unpacked(s.capture(testFilter))))
			for h, err := layer.Next(); !errors.Is(err, io.EOF); h, err = layer.Next() {
				s.must(err)
				got = append(got, fmt.Sprintf("%s %d:%d %x", h.Name, h.Uid, h.Gid, h.PAXRecords["SCHILY.xattr."+capabilities]))
			}
			want := []string{"bin/ 0:0 ", "bin/given 7:8 ", fmt.Sprintf("bin/server 0:0 %x", bindService), "bin/unmapped 65534:65534 "}
			if !slices.Equal(got, want) {
				t.Errorf("the layer has %q, want %q", got, want)
			}
		})
	}
}
