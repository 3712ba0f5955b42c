// Command shell runs a command, by default bash, inside a rig.
//
//	go run ./integration/rig/shell [FLAGS] [COMMAND…]
//
// WORKSPACE, BUSYBOX and DEBIAN name the bucket and the images, and the AWS variables lead to the store.
package main

import (
	"flag"
	"os"
	"os/exec"
	"os/signal"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

func main() {
	var o rig.Options
	flag.BoolVar(&o.Builtin, "builtin", false, "use grantd's built-in store")
	flag.BoolVar(&o.DistroContainerd, "distro", false, "use the distribution's containerd")
	flag.StringVar(&o.Node, "node", "", "the text of node.yaml")
	flag.StringVar(&o.Grantd, "grantd", "", "the text of grantd's configuration")
	flag.DurationVar(&o.Timeout, "timeout", time.Hour, "when to kill everything")
	delay := flag.Duration("delay", 0, "what the proxy adds to each S3 request")
	flag.Parse()
	args := flag.Args()
	if len(args) == 0 {
		args = []string{"bash"}
	}
	rig.Enter("faults")
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C is for the command
	passed := rig.Do(func(t rig.T) {
		r := rig.New(t, o)
		if r.Proxy != nil {
			r.Proxy.SetDelay(*delay)
		}
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Env = append(os.Environ(), "WORKSPACE="+rig.Workspace, "BUSYBOX="+r.Busybox(), "DEBIAN="+r.Debian(), "RIG_DIR="+r.Dir)
		cmd.Env = append(cmd.Env, r.StoreEnv()...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		r.Check(cmd.Run())
	})
	if !passed {
		os.Exit(1)
	}
}
