// Command containerd-shim-grantfs-v1 is the containerd runtime io.containerd.grantfs.v1. containerd starts it.
package main

import "github.com/grantfs/grantfs/shim"

func main() { shim.Main() }
