package rig

import (
	"net"
	"sync"
	"sync/atomic"
)

// Link passes each TCP connection to the next of its targets that takes it, as a load balancer does.
type Link struct {
	// Address is the host and port at which it listens.
	Address string

	targets []string
	next    atomic.Int64
	cut     sync.RWMutex
}

// Link starts a link on a free port of host. With NodeIP as the host, pods can reach the targets.
func (r *Rig) Link(host string, targets ...string) *Link {
	r.t.Helper()
	listener, err := net.Listen("tcp", host+":0")
	r.Check(err)
	r.t.Cleanup(func() { listener.Close() })
	l := &Link{Address: listener.Addr().String(), targets: targets}
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			go l.serve(in)
		}
	}()
	return l
}

// Cut holds back every byte, and tells neither end.
func (l *Link) Cut() { l.cut.Lock() }

// Mend undoes Cut.
func (l *Link) Mend() { l.cut.Unlock() }

func (l *Link) serve(in net.Conn) {
	defer in.Close()
	first := int(l.next.Add(1))
	for i := range l.targets {
		if out, err := net.Dial("tcp", l.targets[(first+i)%len(l.targets)]); err == nil {
			go l.pass(out, in)
			l.pass(in, out)
			return
		}
	}
}

func (l *Link) pass(to, from net.Conn) {
	defer to.Close()
	for buf := make([]byte, 32<<10); ; {
		n, readErr := from.Read(buf)
		l.cut.RLock()
		l.cut.RUnlock() //nolint:staticcheck // the lock blocks while the link is cut
		if _, err := to.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}
