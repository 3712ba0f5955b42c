package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// enterFork gives new claims the ids of the fork that they name. If there is none and mayMake is set, it makes one from
// that of parent, which is nil for a root grant, and adds a note.
func (m *minter) enterFork(ctx context.Context, claims, parent *grant.Claims, mayMake bool, notes []string) ([]string, error) {
	if len(claims.ForkIDs) == grant.MaxDepth {
		return nil, api.Errorf(api.CodeInvalid, "cannot make fork %s: forks can be %d deep", claims.Fork, grant.MaxDepth)
	}
	if mayMake {
		lineage, err := m.ledger.AddFork(ctx, claims, time.Now())
		if !errors.Is(err, ledger.ErrCondition) {
			claims.ForkIDs = lineage
			return append(notes, fmt.Sprintf("made fork %s of %s", claims.Fork, claims.Workspace)), err
		}
	}
	f, err := m.ledger.ForkNamed(ctx, claims.Workspace, claims.Fork)
	switch {
	case errors.Is(err, ledger.ErrNotFound) && mayMake:
		return nil, api.WithHint(api.Errorf(api.CodeDenied, "cannot make fork %s: %s has %d forks, or the fork of the grant's parent has been removed",
			claims.Fork, claims.Workspace, ledger.MaxForks), "`grantfs fork ls` lists the forks, and `grantfs fork rm` removes one")
	case errors.Is(err, ledger.ErrNotFound):
		return nil, noSuchFork(claims.Workspace, claims.Fork)
	case err != nil:
		return nil, err
	case parent != nil && (!madeUnder(f, parent) || !f.Lineage.Extends(parent.ForkIDs)):
		return nil, api.WithHint(api.Errorf(api.CodeDenied, "fork %s exists, and was not made under grant %s", f.Name, parent.ShortID()),
			"choose another name")
	}
	claims.ForkIDs = f.Lineage
	return notes, nil
}

// madeUnder reports whether a fork was made for a grant, or for one delegated from it.
func madeUnder(f *ledger.Fork, c *grant.Claims) bool { return slices.Contains(f.Maker.Chain, c.ID) }

func noSuchFork(ws grant.Workspace, name string) error {
	return api.WithHint(api.Errorf(api.CodeNotFound, "%s has no fork %.80q that you may see", ws, name), "`grantfs fork ls` lists its forks")
}
