package review

import (
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/merge"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
)

// leaveOut drops from sides the changes at or below named. A name that matches none is refused, because the merge would
// otherwise bring what a misspelt name was meant to keep out.
func leaveOut(sides []merge.Side, named []string) error {
	matched := map[string]bool{}
	for _, p := range named {
		matched[p] = false
	}
	for i := range sides {
		sides[i].Changes = slices.DeleteFunc(sides[i].Changes, func(c fork.Change) (drop bool) {
			for p := range paths.Ancestors(c.Path + "/") {
				if _, asked := matched[p]; asked {
					matched[p], drop = true, true
				}
			}
			return drop
		})
	}
	if i := slices.IndexFunc(named, func(p string) bool { return !matched[p] }); i >= 0 {
		return api.Errorf(api.CodeNotFound, "cannot merge without %q: there is no change to merge there", named[i])
	}
	return nil
}
