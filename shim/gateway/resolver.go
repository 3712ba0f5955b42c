package gateway

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	nameServer = "127.0.0.53"
	// ResolvConf is the text of /etc/resolv.conf that leads programs to the gateway's name server.
	ResolvConf = "nameserver " + nameServer + "\n"
	// maxNames is how many names a run can look up, and nameTTL how many seconds a program may keep an answer.
	maxNames = 1 << 16
	nameTTL  = 3600
	// maxQuery is the largest UDP message that resolvers send.
	maxQuery = 4096
)

// placeholders is the range from which granted names get their addresses. It is set aside for benchmarks, and no real host
// is in it. Loopback would not do, because many programs treat a name that leads there as their own machine.
var placeholders = netip.MustParsePrefix("198.18.0.0/15")

// names gives each name an address that stands for it inside the sandbox, for as long as the run lasts.
type names struct {
	mu        sync.Mutex
	last      netip.Addr
	addresses map[string]netip.Addr
	names     map[netip.Addr]string
}

func newNames() *names {
	return &names{last: placeholders.Addr().Next(), addresses: map[string]netip.Addr{}, names: map[netip.Addr]string{}}
}

func (n *names) address(name string) (addr netip.Addr, ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	addr, ok = n.addresses[name]
	if ok || len(n.names) == maxNames {
		return addr, ok
	}
	n.last = n.last.Next()
	n.addresses[name], n.names[n.last] = n.last, name
	return n.last, true
}

// named returns a host under its name, if it was given by the address that stands for one.
func (n *names) named(host grant.Host) grant.Host {
	addr, _ := netip.ParseAddr(host.Name) // a name is no address
	n.mu.Lock()
	defer n.mu.Unlock()
	if name, ok := n.names[addr]; ok {
		host.Name = name
	}
	return host
}

// ServeNames lets programs that use no proxy reach granted hosts. It answers their lookups itself, so that no query
// leaves the node, and takes their connections as it would a tunnel. It follows Listen.
func (g *Gateway) ServeNames() error {
	conn, err := inside(g.netns, func() (*net.UDPConn, error) {
		return net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(nameServer+":53")))
	})
	if err != nil {
		return fmt.Errorf("cannot open the name server on the sandbox's loopback: %w", err)
	}
	context.AfterFunc(g.ctx, func() { conn.Close() })
	// Most sandboxes never look up a granted name, and are spared the time that the packet filter takes to set up.
	intercept := sync.OnceValue(g.intercept)
	go func() {
		for packet := make([]byte, maxQuery); ; {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			var query dnsmessage.Message
			if query.Unpack(packet[:n]) != nil || query.Response || len(query.Questions) != 1 {
				continue
			}
			reply := dnsmessage.Message{Header: query.Header, Questions: query.Questions}
			reply.Response, reply.Authoritative, reply.RecursionAvailable = true, true, true
			reply.Answers, reply.RCode = g.answer(query.Questions[0], intercept)
			if packed, err := reply.Pack(); err == nil {
				_, _ = conn.WriteTo(packed, from) // the program asks again
			}
		}
	}()
	return nil
}

func (g *Gateway) answer(q dnsmessage.Question, intercept func() error) ([]dnsmessage.Resource, dnsmessage.RCode) {
	host, err := grant.ParseHost(q.Name.String() + ":443")
	if err != nil {
		return nil, dnsmessage.RCodeNameError
	}
	c, err := g.grant()
	if err != nil {
		return nil, dnsmessage.RCodeServerFailure
	}
	refuse := func(reason, hint string) {
		g.options.Log.Refuse(receipt.Event{Action: grant.Connect, Target: host.Name, Reason: reason, Hint: hint})
	}
	switch granted := c.rules.NamesHost(host.Name); {
	case !granted:
		if q.Type == dnsmessage.TypeA { // a program asks for both kinds of address, and that is one refusal
			d := c.rules.Check(grant.Connect, host.String(), false)
			refuse(d.Rule.String(), d.Hint(grant.Connect, host.String()))
		}
		return nil, dnsmessage.RCodeNameError
	case q.Type != dnsmessage.TypeA:
		return nil, dnsmessage.RCodeSuccess
	}
	if err := intercept(); err != nil {
		refuse(err.Error(), "")
		return nil, dnsmessage.RCodeServerFailure
	}
	addr, ok := g.names.address(host.Name)
	if !ok {
		refuse(fmt.Sprintf("the run has looked up %d names, which is the limit", maxNames), "")
		return nil, dnsmessage.RCodeServerFailure
	}
	header := dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET, TTL: nameTTL}
	return []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}}}, dnsmessage.RCodeSuccess
}
