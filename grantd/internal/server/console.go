package server

import (
	"context"
	"net/http"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
)

// ConsoleLinks makes a one-time link to the console. host is the address at which a remote holder has reached grantd.
type ConsoleLinks func(ctx context.Context, h auth.Holder, host string) (api.ConsoleLink, error)

// AddConsole serves the console's pages below path. It must be called before the server takes calls.
func (s *Server) AddConsole(path string, pages http.Handler, links ConsoleLinks) {
	s.mux.Handle(path, pages)
	s.links = links
}

func (s *Server) consoleLink(c *call, _ struct{}) (api.ConsoleLink, error) {
	holder := auth.Holder{Identity: c.caller.Identity}
	if c.ctx.Value(peerKey{}) == nil {
		holder = auth.HolderOf(c.caller.Identity, c.r.Header.Get("Authorization"))
	}
	return s.links(c.ctx, holder, c.r.Host)
}
