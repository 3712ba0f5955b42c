package gate

import (
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// readableBy reports whether run may know what another run did there.
func readableBy(s slot, run *Run) bool {
	if s.Dir {
		return run.Rules.Dir(s.Path) == grant.Visible
	}
	return run.Rules.Check(grant.Read, s.Path, false).Allowed
}

func checkSelection(run *Run, req api.Selection) error {
	if !validID.MatchString(req.Run) {
		return &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf("%.70q is not the id of a run", req.Run)}
	}
	if err := checkCount(len(req.Paths), api.MaxChanges, "paths"); err != nil {
		return err
	}
	for _, p := range req.Paths {
		if err := checkPath(run, p); err != nil {
			return err
		}
	}
	return nil
}

// named returns the changes that run may read at or below paths, or for no paths all of them, and the paths that had none.
func named[C interface{ Slot() slot }](run *Run, changes []C, paths []string) (chosen []C, unmatched []string) {
	matched := map[string]bool{}
	for _, p := range paths {
		matched[p] = false
	}
	for _, c := range changes {
		if !readableBy(c.Slot(), run) {
			continue
		}
		wanted := len(paths) == 0
		for p := range dirsAbove(c.Slot().Path + "/") {
			if _, asked := matched[p]; asked {
				matched[p], wanted = true, true
			}
		}
		if wanted {
			chosen = append(chosen, c)
		}
	}
	return chosen, slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return matched[p] })
}
