package broker

import (
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Owners returns whose secrets a grant uses, in order of preference. They are those of the root grant, so that
// delegating to another agent brings none of that agent's secrets, and none of its money.
func Owners(c *grant.Claims) []api.Owner {
	owners := []api.Owner{{Kind: api.OwnerUser, Name: c.User}}
	if c.RootAgent != "" {
		owners = append(owners, api.Owner{Kind: api.OwnerAgent, Name: c.RootAgent})
	}
	return append(owners, api.Owner{Kind: api.OwnerPlatform})
}

// NoOwner returns "neither … nor …" for a grant's Owners, to begin a sentence about a secret that none of them has.
func NoOwner(c *grant.Claims) string {
	if c.RootAgent == "" {
		return "neither the user " + c.User + " nor the platform"
	}
	return "neither the user " + c.User + ", the agent " + c.RootAgent + " nor the platform"
}
