package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// usage is what the machine has spent.
type usage struct {
	cpu [len(parties)]time.Duration
	// moved counts the bytes to and from the store.
	moved int64
}

// The proxy is part of this process. Work is every process that has ended: scripts, commands, containers and their shims.
var parties = [...]string{"peer", "grantd", "store", "proxy", "work"}

func (s *session) usage() usage {
	clock := func(pid int) time.Duration {
		var now unix.Timespec
		if pid != 0 {
			s.r.Check(unix.ClockGettime(int32(^pid<<3|2), &now)) // as clock_getcpuclockid(3)
		}
		return time.Duration(now.Nano())
	}
	var children unix.Rusage
	s.r.Check(unix.Getrusage(unix.RUSAGE_CHILDREN, &children))
	// The namespace's init collects the shims, and a shim its container's processes.
	work := time.Duration(children.Utime.Nano()+children.Stime.Nano()) + s.collected(1) + s.collected(s.server) + s.collected(s.shell)

	// Only S3 traffic crosses the loopback device, once on each side of the proxy.
	var crossed int64
	_, counters, _ := strings.Cut(s.r.ReadFile("/proc/net/dev"), "lo:")
	_, err := fmt.Sscan(counters, &crossed)
	s.r.Check(err)
	return usage{[...]time.Duration{clock(s.server), clock(s.r.Grantd.PID()), clock(s.r.Store.PID()), clock(os.Getpid()), work}, crossed / 2}
}

// collected returns the CPU time of a process's children that have ended.
func (s *session) collected(pid int) time.Duration {
	if pid == 0 {
		return 0
	}
	var user, system int64 // in hundredths of a second
	_, err := fmt.Sscan(strings.Join(strings.Fields(s.r.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))[15:17], " "), &user, &system)
	s.r.Check(err)
	return time.Duration(user+system) * 10 * time.Millisecond
}

func (u usage) since(before usage) usage {
	for i := range u.cpu {
		u.cpu[i] -= before.cpu[i]
	}
	u.moved -= before.moved
	return u
}

// profile starts the command of -during, and returns a function that interrupts it.
func (s *session) profile() (stop func()) {
	if *during == "" || s.peer.keeps == localFiles {
		return func() {}
	}
	cmd := s.r.Script("/", "exec "+*during)
	cmd.Env = []string{fmt.Sprint("PEER_PID=", s.server), fmt.Sprint("GRANTD_PID=", s.r.Grantd.PID()), fmt.Sprint("STORE_PID=", s.r.Store.PID())}
	profiler := cmd.Start()
	time.Sleep(time.Second) // gives the profiler time to attach
	return func() {
		profiler.Signal(syscall.SIGINT)
		profiler.Wait()
		fmt.Fprint(os.Stderr, profiler.Output())
	}
}
