package console

import (
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

// maxGrants is how many of the newest grants, and of the newest runs under them, the tree has.
const maxGrants = 500

// grantsView is the tree of live grants.
type grantsView struct {
	Tree []report.Branch
	// Limit is set if older grants may be left out.
	Limit int
}

func loadGrants(v *visit) (page grantsView, _ error) {
	grants, err := v.client.Grants(v.ctx, api.GrantFilter{Limit: maxGrants})
	if err != nil {
		return page, err
	}
	if len(grants) == maxGrants {
		page.Limit = maxGrants
	}
	family, own := report.Family{Grants: map[string]api.Grant{}}, v.readers.grants()
	for _, g := range grants {
		if own[g.Claims.ID] {
			continue
		}
		if g.Claims.Budget > 0 { // a list leaves out what was spent
			g, err = v.client.FindGrant(v.ctx, g.Claims.ID)
			if err != nil {
				return page, err
			}
		}
		family.Grants[g.Claims.ID] = g
	}
	family.Runs, err = v.client.Runs(v.ctx, api.RunFilter{State: api.StateRunning, Limit: maxGrants})
	family.Runs = slices.DeleteFunc(family.Runs, func(r api.Run) bool { return own[r.Grant] })
	slices.Reverse(family.Runs)
	page.Tree = family.Tree("", time.Now())
	return page, err
}

func extend(v *visit, out *outcomes) error {
	var ttl grant.Duration
	if err := ttl.UnmarshalText([]byte(v.form.Get("ttl"))); err != nil {
		return api.Errorf(api.CodeInvalid, "cannot extend the grant: %v", err)
	}
	id := v.form.Get("grant")
	minted, err := v.client.Extend(v.ctx, id, ttl)
	if err != nil {
		return err
	}
	if len(minted.Notes) == 0 {
		out.done("", "Grant %s now lasts for %s.", report.ShortID(id), ttl)
	}
	for _, note := range minted.Notes {
		out.done("", "Note: %s.", note)
	}
	return nil
}

func revoke(v *visit, out *outcomes) error {
	g, err := v.client.Revoke(v.ctx, v.form.Get("grant"))
	if err == nil {
		out.done("", "Revoked grant %s of %s, and all that descend from it.", g.Claims.ShortID(), g.Claims.Agent)
	}
	return err
}
