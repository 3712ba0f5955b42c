package main

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

// A row is one piece of work. Its scripts run in the root of the workspace, with the fixtures in $FIXTURES and the
// peer's name in $PEER. $IMAGE is the Debian test image.
type row struct {
	name, title string
	// peers names those that take part. The others are compared with the first.
	peers string

	// seed names a fixture that another tool has put in the bucket.
	seed string
	// grow is a script that multiplies the seed's objects in the store's own directory. The row must not change them.
	grow string
	// earlier is a script that an earlier run, made by the peer's writer, has run and made durable.
	earlier string
	// keepCache lets the peer keep what the earlier run left on the node.
	keepCache bool
	// warmUp, if set, is a script that the same run has made durable before the clock starts.
	warmUp string

	// script is what is timed, unless by has another for the peer, or work is set.
	script string
	by     map[string]string
	work   func(*session) string
	// stored, if set, keeps the clock running until the work is durable. This script then runs on what is in the bucket.
	stored string
	// exported, if set, is a script that runs off the clock on the local directory that the work has filled.
	exported string
	// want is what the work and stored must print. The default is what they print on a local disk.
	want string

	// image, if set, replaces the mount with $RUN, a command that runs its arguments in a new container of that image.
	image func(*rig.Rig) string
	// root names the root file system of the peers sandbox and container. The default is the Debian test image.
	root string
	// scope replaces the grant to read and write everything.
	scope []string
	// delay replaces -delay.
	delay *time.Duration
	// withMounting puts the time to mount on the clock.
	withMounting bool
	// longLimit triples -limit, for a target that a shorter wait could not decide.
	longLimit bool
	targets   []target
}

const (
	otherMounts = "geesefs juicefs rclone s3fs"
	// writers adds a sandbox, and the same container on a local disk, to the usual peers.
	writers = "grantfs sandbox disk container copy " + otherMounts
)

func (w row) names() []string {
	return strings.Fields(cmp.Or(w.peers, "grantfs disk copy "+otherMounts))
}

func (w row) takes(p peer) bool { return slices.Contains(w.names(), p.name) }

func (w row) among(peers []peer) []peer {
	return slices.DeleteFunc(slices.Clone(peers), func(p peer) bool { return !w.takes(p) })
}

func (w row) limit() time.Duration {
	if w.longLimit {
		return 3 * *limit
	}
	return *limit
}
