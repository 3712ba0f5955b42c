// Package mcp serves a grant to a coding agent over the Model Context Protocol, on standard input and output.
//
// The client is not trusted, while this process may be grantd's administrator. So a tool acts only as a run under the
// one grant, and takes no token, path of the host, variable or container setting from the client.
package mcp

import (
	"context"
	"errors"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/version"
)

const workspaceInstructions = `These tools work on a workspace in S3, not on local files, and only as far as a signed grant allows.
whoami shows the grant. Paths start at the workspace's root. What the grant hides looks absent.
To change or delete a file, read it first and pass the version that read returned.
In the output area you see only what write put there, unless the grant reads it.
In review mode every change is held for a person: the file tools see their own held changes, and commands see none.
A refusal names the flag that would allow the action, such as --read docs. If there is an ask tool, its field of that
name requests it. Otherwise tell your user.`

const sandboxInstructions = `You are in a sandbox whose /workspace shows what a signed grant allows. Use it as ordinary files.
What the grant hides looks absent. whoami shows the grant, and the rule behind each recent refusal.`

// server is an MCP server whose calls are cancelled when the context life ends.
type server struct {
	*sdk.Server
	life context.Context
	// recorder is nil in a sandbox, whose log is the shim's.
	recorder *recorder
}

func newServer(life context.Context, instructions string) *server {
	info := &sdk.Implementation{Name: "grantfs", Version: version.String()}
	return &server{Server: sdk.NewServer(info, &sdk.ServerOptions{Instructions: instructions}), life: life}
}

// serve returns once the client has gone or life has ended, and every call is over.
func (s *server) serve() error {
	if err := s.Run(s.life, &sdk.StdioTransport{}); s.life.Err() == nil {
		return err
	}
	return nil
}

// Serve offers the tools that the grant of session has a use for, and then closes session. With nil for sandboxes there
// is no tool that runs commands. If the grant has ended meanwhile, the error says so.
func Serve(ctx context.Context, session *transfer.Session, run *api.RunClient, sandboxes *Sandboxes) error {
	s := newServer(ctx, workspaceInstructions)
	s.recorder = &recorder{session: session}
	addWorkspace(s, session)
	if sandboxes != nil {
		sandboxes.add(s)
	}
	addWhoami(s, func(ctx context.Context) (api.Identity, error) { return identify(ctx, session) })
	addAuthority(s, run, session.Claims())

	// The run outlasts ctx by as long as the calls take to end.
	serving, end := context.WithCancel(context.WithoutCancel(ctx))
	attended := make(chan error)
	go func() { attended <- s.recorder.keepAlive(serving) }()
	err := s.serve()
	if sandboxes != nil {
		err = errors.Join(err, sandboxes.close(serving))
	}
	end()
	return errors.Join(err, <-attended)
}

// ServeSandbox offers, inside a sandbox, what the run's socket does. Files and commands need no tools there.
func ServeSandbox(ctx context.Context, self *api.RunClient) error {
	me, err := self.Whoami(ctx)
	if err != nil {
		return err
	}
	s := newServer(ctx, sandboxInstructions)
	addWhoami(s, self.Whoami)
	addAuthority(s, self, me.Claims)
	addSpawn(s)
	add(s, "sync", destructive, "Publish what has been written in /workspace now, and see what others have changed.",
		func(ctx context.Context, _ struct{}) (api.Synced, error) { return self.Sync(ctx) })
	return s.serve()
}
