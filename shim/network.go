package shim

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/shim/gateway"
)

// open reports whether the pod keeps its client's network.
func (p *pod) open() bool { return p.run.Claims().Network == grant.OpenNetwork }

// connect sets up the network of a container that has been created and not started. The first one's becomes the pod's.
func (p *pod) connect(c *container) (err error) {
	c.devices, err = networkDevices(c.pid())
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.network != nil {
		return nil
	}
	network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", c.pid()))
	if err != nil {
		return err
	}
	if c.gVisor != nil {
		err = errors.Join(c.markFreezer(), gateway.RaiseLoopback(network))
	}
	if err == nil && p.open() {
		err = gateway.BlockLinkLocal(network)
	}
	if err == nil {
		err = p.gateway.Listen(network)
	}
	if err == nil && !p.open() {
		err = p.gateway.ServeNames()
	}
	if err != nil {
		_ = network.Close()
		return err
	}
	p.network = network
	return nil
}

// networkPath returns where runc can open the pod's network namespace, or "" if there is none yet.
func (p *pod) networkPath() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.network == nil {
		return ""
	}
	return pathOf(p.network)
}

// pathOf returns the name by which other processes can open one of the shim's files.
func pathOf(f *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()) }

// checkDevices refuses an interface that a client has plugged in between Create and Start, where no edit of the spec
// can stop it.
func (c *container) checkDevices() error {
	if c.pod.open() {
		return nil
	}
	devices, _ := networkDevices(c.pid()) // if the process is gone, runc will say so
	for _, device := range devices {
		if !slices.Contains(c.devices, device) {
			return api.WithHint(fmt.Errorf("the network interface %q would void the grant", device),
				"run without --cni (Docker: with --network none), or mint with --network open")
		}
	}
	return nil
}

// networkDevices lists the interfaces in the network namespace of a process.
func networkDevices(pid int) ([]string, error) {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/dev", pid))
	var names []string
	for line := range strings.Lines(string(table)) {
		if name, _, ok := strings.Cut(line, ":"); ok {
			names = append(names, strings.TrimSpace(name))
		}
	}
	return names, err
}
