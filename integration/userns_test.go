package integration

import (
	"slices"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// inUserNamespace is a script for the root of a user namespace. It uses root's rights in the workspace and outside.
const inUserNamespace = `! grep -q '^ *0  *0 ' /proc/self/uid_map || exit 1
	! grep -q '^cgroup.* rw,' /proc/mounts || exit 2
	mkdir outputs/theirs; echo one > outputs/theirs/file
	chown -R agent:agent outputs/theirs; chmod 0 outputs/theirs/file outputs/theirs
	echo two >> outputs/theirs/file; chmod 755 outputs/theirs outputs/theirs/file
	su agent -c 'echo three >> outputs/theirs/file; ! chown root outputs/theirs/file'
	touch /etc/passwd /etc/mine; su agent -c 'touch /home/agent/theirs'`

// wantUnshifted checks that the bucket and the capture show the owners as inUserNamespace saw them, not as the node did.
func wantUnshifted(t *testing.T, r *rig.Rig, capture string) {
	t.Helper()
	r.Holds("outputs/theirs/file", "one\ntwo\nthree\n")
	if got, want := capturedChanges(r, capture), []string{"added etc/mine 0:0", "added home/agent/theirs 1000:1000"}; !slices.Equal(got, want) {
		t.Errorf("captured %q, want %q", got, want)
	}
}
