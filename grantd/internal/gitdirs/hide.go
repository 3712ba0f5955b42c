package gitdirs

import (
	"context"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Finder searches the buckets of one store.
type Finder struct{ Store *storage.Store }

// Hide returns claims with the history hidden that the work trees of their denied files link to, and notes that say so.
// before is nil for a new grant. For a widened one it is the grant as it was.
func (f Finder) Hide(ctx context.Context, claims, before *grant.Claims) (*grant.Claims, []string, error) {
	found := find(ctx, f.Store, claims)
	if claims.Fork != "" && len(claims.RootedDenies()) > 0 {
		found.Doubt = "a fork may link work trees otherwise than the bucket does"
	}
	hidden, notes, err := claims.HideLinked(found, before)
	if err != nil {
		return nil, nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	return hidden, notes, ctx.Err()
}

// Root is Hide for a new root grant. It first denies the history of what the policy keeps from the grant, anywhere in its
// bucket. bound comes from grant.Claims.PolicyBound.
func (f Finder) Root(ctx context.Context, claims, bound *grant.Claims) (*grant.Claims, []string, error) {
	denied, notes, err := claims.DenyLinked(find(ctx, f.Store, bound), bound)
	if err != nil {
		return nil, nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	hidden, more, err := f.Hide(ctx, denied, nil)
	return hidden, append(notes, more...), err
}
