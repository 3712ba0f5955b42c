package rig

import (
	"context"
	"crypto/rand"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Link passes each connection to the next of its targets that takes it, as a load balancer does.
type Link struct {
	// Address is the host and port, or the socket, at which it listens.
	Address string

	network string
	targets []string
	// pace, if set, is called before n bytes go on, with the number that have in that direction of their connection.
	pace func(passed, n int)
	next atomic.Int64
	cut  sync.RWMutex
}

// Link starts a link on a free port of host. With NodeIP as the host, pods can reach the targets.
func (r *Rig) Link(host string, targets ...string) *Link {
	r.t.Helper()
	return r.link(&Link{network: "tcp", targets: targets}, host+":0")
}

// SlowLink starts a link to grantd's socket, each of whose connections carries that many bytes a second.
func (r *Rig) SlowLink(rate int) *Link {
	r.t.Helper()
	return r.socketLink(func(_, n int) { time.Sleep(time.Duration(n) * time.Second / time.Duration(rate)) })
}

// StoppingLink starts a link to grantd's socket, each of whose connections stops once it has carried size bytes one way,
// until resume is called. stopped returns how many have.
func (r *Rig) StoppingLink(size int) (l *Link, stopped func() int, resume func()) {
	r.t.Helper()
	var count atomic.Int64
	resumed, resume := context.WithCancel(context.Background())
	r.t.Cleanup(resume)
	return r.socketLink(func(passed, _ int) {
		if passed >= size && resumed.Err() == nil {
			count.Add(1)
			<-resumed.Done()
		}
	}), func() int { return int(count.Load()) }, resume
}

func (r *Rig) socketLink(pace func(passed, n int)) *Link {
	r.t.Helper()
	return r.link(&Link{network: "unix", targets: []string{GrantdSocket}, pace: pace}, "/run/link-"+rand.Text())
}

func (r *Rig) link(l *Link, address string) *Link {
	r.t.Helper()
	listener, err := net.Listen(l.network, address)
	r.Check(err)
	r.t.Cleanup(func() { listener.Close() })
	l.Address = listener.Addr().String()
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
		if out, err := net.Dial(l.network, l.targets[(first+i)%len(l.targets)]); err == nil {
			go l.pass(out, in)
			l.pass(in, out)
			return
		}
	}
}

func (l *Link) pass(to, from net.Conn) {
	defer to.Close()
	for buf, passed := make([]byte, 32<<10), 0; ; {
		n, readErr := from.Read(buf)
		if l.pace != nil {
			l.pace(passed, n)
		}
		passed += n
		l.cut.RLock()
		l.cut.RUnlock() //nolint:staticcheck // the lock blocks while the link is cut
		if _, err := to.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}
