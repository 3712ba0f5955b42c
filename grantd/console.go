package grantd

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/console"
	"github.com/grantfs/grantfs/grantd/internal/console/session"
	"github.com/grantfs/grantfs/grantd/internal/server"
)

// consoleSites are the two places where the console is served: grantd's TLS address, and for the users of this machine a
// port on loopback. Unless the configuration names that port, it is opened only once one of them asks for a link.
type consoleSites struct {
	address       string
	local, remote *session.Store
	web           *http.Server

	mu  sync.Mutex
	url string
}

// addConsole adds the console to a server that has yet to take calls.
func (d *Daemon) addConsole(ctx context.Context, s *server.Server) error {
	c, err := console.New(console.Options{Client: s.ClientFor, Policy: s.Policy, Log: d.log})
	if err != nil {
		return err
	}
	d.background(c.Upkeep)
	sites := &consoleSites{
		address: cmp.Or(d.config.Console, "127.0.0.1:0"),
		local:   session.Local(s.Ledger, s.Policy, time.Now), remote: session.Remote(s.Ledger, s.Policy, time.Now),
	}
	mux := http.NewServeMux()
	mux.Handle(console.Path, c.Handler(sites.local))
	mux.Handle("GET /{$}", http.RedirectHandler(console.Path, http.StatusFound))
	sites.web = d.serve(mux, nil)
	s.AddConsole(console.Path, c.Handler(sites.remote), sites.link)
	if d.config.Console != "" { // a browser trusts that port, so nothing else may take it first
		_, err = sites.listen(ctx)
	}
	return err
}

func (c *consoleSites) link(ctx context.Context, h auth.Holder, host string) (_ api.ConsoleLink, err error) {
	url, sessions := "https://"+host, c.remote
	if h.Local() {
		sessions = c.local
		url, err = c.listen(ctx)
		if err != nil {
			return api.ConsoleLink{}, err
		}
	}
	secret, expires, err := sessions.NewLink(ctx, h)
	return api.ConsoleLink{URL: url + console.LinkPath(secret), Expires: expires}, err
}

// listen opens the port on loopback, unless it is open, and returns its URL.
func (c *consoleSites) listen(ctx context.Context) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.url != "" {
		return c.url, nil
	}
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", c.address)
	if err != nil {
		return "", api.WithHint(api.Errorf(api.CodeConflict, "cannot serve the console: %v", err),
			"free that port, or set console to another in grantd's configuration")
	}
	go func() { _ = c.web.Serve(l) }() // it ends with the daemon
	c.url = "http://" + l.Addr().String()
	return c.url, nil
}

// checkConsole refuses an address from which a session would cross a network in the clear.
func (c Config) checkConsole() error {
	if address, err := netip.ParseAddrPort(c.Console); c.Console != "" && (err != nil || !address.Addr().IsLoopback()) {
		return api.WithHint(fmt.Errorf("console is %q, which is not a loopback address and a port, such as 127.0.0.1:7433", c.Console),
			"other machines reach the console at the address in tls")
	}
	return nil
}
