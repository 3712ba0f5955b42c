// Package usage says what a workspace's space goes to.
package usage

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// reserved are the uses that have a directory of that name in a reserved area.
var reserved = []api.Use{
	api.UseHistory, api.UseHeld, api.UseForks, api.UsePrivate, api.UseSessions, api.UseOutput, api.UseReceipts, api.UseEffects,
	api.UsePacks, api.UseIndex,
}

// Measure lists every object of a grant's workspace, and of those inside it. It refuses a grant that hides any file, because
// the sums would tell of that file.
func Measure(ctx context.Context, o *objects.Client, c *grant.Claims) ([]api.Usage, error) {
	ws := c.Workspace
	if !c.ReadsAllOf(&grant.Claims{Workspace: ws, Allow: []string{"**"}}) {
		return nil, api.WithHint(api.Errorf(api.CodeDenied, "cannot measure %s: grant %s does not read all of it", ws, c.ShortID()),
			"use a grant with --read '**' and no --deny, or name a folder that you read whole as the workspace")
	}
	sums := map[api.Use]api.Usage{}
	err := o.Pages(ctx, ws.Bucket, storage.Query{Prefix: ws.Key("")}, func(page storage.Page) error {
		for _, object := range page.Objects {
			use := useOf(ws, strings.TrimPrefix(object.Key, ws.Key("")))
			sums[use] = api.Usage{Use: use, Objects: sums[use].Objects + 1, Bytes: sums[use].Bytes + object.Size}
		}
		return nil
	})
	return slices.SortedFunc(maps.Values(sums), func(a, b api.Usage) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Use, b.Use))
	}), err
}

func useOf(ws grant.Workspace, path string) api.Use {
	if _, rest, found := strings.Cut("/"+path, "/"+grant.Reserved+"/"); found {
		if dir, _, _ := strings.Cut(rest, "/"); slices.Contains(reserved, api.Use(dir)) {
			return api.Use(dir)
		}
		return api.UseOther
	}
	if ws.InCapture(path) {
		return api.UseCaptures
	}
	return api.UseFiles
}
