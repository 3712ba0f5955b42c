package broker

import (
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Owners returns whose secrets a grant uses, in order of preference. They are those of the root grant, so that
// delegating to another agent brings none of that agent's secrets, and none of its money.
func Owners(c *grant.Claims) []api.Owner {
	return []api.Owner{{Kind: api.OwnerUser, Name: c.User}, {Kind: api.OwnerAgent, Name: c.RootAgent}, {Kind: api.OwnerPlatform}}
}
