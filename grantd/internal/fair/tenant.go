// Package fair shares out what grantd has only so much of, so that what one tenant asks for does not make another wait.
package fair

import (
	"context"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Tenant is whom work is done for. The zero value is grantd itself.
type Tenant struct {
	// Grant is the id of a root grant. It stands for all the runs under that grant and its descendants.
	Grant string
	// Caller names whoever makes a call that is no run's.
	Caller string
	// Common marks work whose result several tenants may wait for, and which must not queue behind any one's.
	Common bool
}

type tenantKey struct{}

// For returns a context whose work counts against a tenant.
func For(ctx context.Context, t Tenant) context.Context {
	return context.WithValue(ctx, tenantKey{}, t)
}

// Of returns the tenant that a context's work counts against.
func Of(ctx context.Context) Tenant {
	t, _ := ctx.Value(tenantKey{}).(Tenant)
	return t
}

// ForAll returns a context for common work.
func ForAll(ctx context.Context) context.Context { return For(ctx, Tenant{Common: true}) }

// Root returns the tenant of the runs under a grant.
func Root(c *grant.Claims) Tenant {
	if len(c.Chain) > 0 {
		return Tenant{Grant: c.Chain[0]}
	}
	return Tenant{Grant: c.ID}
}
