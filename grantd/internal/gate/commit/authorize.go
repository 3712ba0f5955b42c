package commit

import (
	"context"
	"fmt"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
)

// Authorize refuses a request if its run's grant forbids any of it. It does not look at the bucket, so a refusal tells
// nothing of what is there.
func (c *Committer) Authorize(ctx context.Context, req Request) error {
	_, err := c.authorize(ctx, req)
	return err
}

func (c *Committer) authorize(ctx context.Context, req Request) (*cut, error) {
	cut, err := admit(req)
	if err != nil {
		return nil, err
	}
	var needs []access.Request
	for _, ch := range cut.changes {
		switch {
		case cut.onlyHolds(ch):
		case ch.isCapture():
			needs = append(needs, access.Request{Action: grant.Write, Path: ch.Path, Capture: true})
			if ch.Base != "" {
				needs = append(needs, access.Read(api.Source{Path: ch.Path, Version: ch.Base}))
			}
		default:
			needs = append(needs, Needs(ch.Change.Change)...)
		}
		for _, src := range ch.sources() {
			needs = append(needs, access.Read(src))
		}
	}
	if err := c.Access.Allow(ctx, req.Run, needs); err != nil {
		return nil, err
	}
	return cut, cut.refuseScratch()
}

// onlyHolds reports whether a change is a new captured file that the node asks to hold. That takes no authority over its
// path: applying it will.
func (c *cut) onlyHolds(ch *change) bool {
	return ch.isCapture() && ch.Hold != "" && ch.Base == "" && c.Run.Claims.Capture
}

// Needs returns what a change needs at its own path. Naming a base takes the right to read it, or the outcome would confirm
// a guess at an unseen file's digest.
func Needs(c api.Change) []access.Request {
	needs := []access.Request{{Action: grant.Write, Path: c.Path}}
	if c.Attr.Type() == api.TypeSymlink && c.Op == api.OpPut {
		needs[0].Action = grant.Symlink
	}
	if c.Base != "" {
		needs = append(needs, access.Request{Action: grant.Change, Path: c.Path, Version: c.Base})
	}
	return needs
}

func (c *cut) refuseScratch() error {
	for _, ch := range c.changes {
		if !ch.isCapture() && ch.Hold == "" && c.Run.Rules.Scratch(ch.Path) {
			cause := fmt.Sprintf("it is a scratch path of grant %s, and never published", c.Run.Claims.ShortID())
			return ch.failure(api.CodeDenied, cause, "use another path, or mint without that --scratch pattern")
		}
	}
	return nil
}
