package gateway

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// The layout of a TLS record: a type, a version in two bytes, a length in two, and then its content.
const (
	firstRecordType, lastRecordType = 20, 23
	recordHeader                    = 5
	tlsMajor                        = 3
	// laxMajor bounds the versions that the most lenient servers take in a first record.
	laxMajor = 16

	httpsPort = 443
)

// accessDenied is a fatal TLS alert, which clients report by that name.
var accessDenied = []byte{21, 3, 3, 0, 2, 2, 49}

// admitHello holds back a tunnel's first bytes from the client until it is plain that they are not TLS, or that they ask
// for a server that the grant allows. Many sites share one address, and a server picks among them by that name.
func (g *Gateway) admitHello(client *prefixedConn, host grant.Host) bool {
	var read bytes.Buffer
	first := io.TeeReader(io.LimitReader(client, maxHeader), &read)
	var err error
	if start, isTLS := beginsTLS(first); isTLS {
		err = g.checkHello(helloConn{client, io.MultiReader(bytes.NewReader(start), first)}, host)
	}
	if err != nil {
		_, _ = client.Write(accessDenied) // fails only if the client has gone
		return false
	}
	client.early = append(read.Bytes(), client.early...)
	return true
}

// beginsTLS reads no more than it takes to tell whether a TLS server could accept a stream. Servers skip warnings and
// empty records before a hello. Other protocols may begin with a length that looks like a record's type, so the content
// counts too: a hello, a warning and a change of cipher all begin with 1.
func beginsTLS(r io.Reader) (start []byte, isTLS bool) {
	start = make([]byte, recordHeader+1)
	fill := func(from, to int) bool {
		_, err := io.ReadFull(r, start[from:to])
		return err == nil
	}
	if !fill(0, 1) || start[0] < firstRecordType || start[0] > lastRecordType || !fill(1, 2) || start[1] >= laxMajor || !fill(2, len(start)) {
		return nil, false
	}
	if empty := start[3] == 0 && start[4] == 0; empty {
		return start, start[1] == tlsMajor
	}
	return start, start[recordHeader] == 1
}

// checkHello reads a hello, and records the refusal if it has to be refused.
func (g *Gateway) checkHello(conn net.Conn, host grant.Host) error {
	refuse := func(cause string) error {
		g.options.Log.Refuse(receipt.Event{Action: grant.Connect, Target: host.String(), Reason: cause})
		return errors.New(cause)
	}
	name, ok := serverName(conn)
	switch {
	case !ok:
		return refuse("the tunnel's TLS hello is malformed")
	case name == "" && host.Port == httpsPort && rooted(host.Name) != host.Name:
		// A name is required only here. Ordinary clients omit it for an IP address, a single-label host or a database port.
		return refuse("the tunnel's TLS hello names no server")
	case name == "":
		return nil
	}
	named, err := grant.ParseHost(net.JoinHostPort(name, fmt.Sprint(host.Port)))
	if err != nil {
		return refuse("the server's name in the tunnel's TLS hello is malformed")
	}
	if named == host {
		return nil
	}
	c, err := g.grant()
	if err != nil {
		return err
	}
	if d := c.rules.Check(grant.Connect, named.String(), false); !d.Allowed {
		g.options.Log.Refuse(receipt.Event{
			Action: grant.Connect, Target: named.String(), Hint: d.Hint(grant.Connect, named.String()),
			Reason: fmt.Sprintf("it is the TLS server name in a tunnel to %s, and %s", host, d.Rule),
		})
		return errors.New(d.Rule.String())
	}
	return g.options.Log.Once(receipt.Event{Kind: receipt.Connected, Target: named.String()})
}

// serverName lets crypto/tls read a hello, in however many records, and stops the handshake there.
func serverName(conn net.Conn) (name string, ok bool) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name, ok = hello.ServerName, true
		return nil, errors.ErrUnsupported
	}}
	_ = tls.Server(conn, config).Handshake() // always fails
	return name, ok
}

// helloConn reads from elsewhere, and sends nothing.
type helloConn struct {
	net.Conn
	from io.Reader
}

func (c helloConn) Read(p []byte) (int, error) { return c.from.Read(p) }
func (helloConn) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
