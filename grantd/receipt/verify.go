package receipt

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Why a receipt does not verify.
var (
	ErrSignature = errors.New("the receipt's signature is not good")
	ErrAltered   = errors.New("the receipt is not as it was signed")
	ErrGrants    = errors.New("the receipt's chain of grants does not hold")
	ErrLog       = errors.New("the receipt's log is not whole")
	ErrOutside   = errors.New("the run went outside its grant")
	// ErrWithheld means that every check passed, except those that need grants which this copy leaves out.
	ErrWithheld = errors.New("this copy of the receipt withholds grants that the run's was delegated from")
)

// Verify returns nil if one of keys signed the receipt as it stands, each grant lies within its parent, and the run's
// grant allowed each recorded action when it happened. It needs nothing else, not even the time.
func (r *Receipt) Verify(keys grant.KeySet) error {
	if err := r.checkVersion(); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	if err := r.checkSeal(keys); err != nil {
		return err
	}
	if err := r.checkGrants(); err != nil {
		return fmt.Errorf("%w: %w", ErrGrants, err)
	}
	if err := r.checkLog(); err != nil {
		return err
	}
	if slices.ContainsFunc(r.Grants, Grant.withheld) {
		return ErrWithheld
	}
	return nil
}

func (r *Receipt) checkSeal(keys grant.KeySet) error {
	var signed seal
	payload, err := keys.Open(SignatureType, r.Signature)
	if err == nil {
		err = json.Unmarshal(payload, &signed)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrSignature, err)
	}
	for _, g := range r.Grants {
		if sum, err := digest("", g.Revisions); !g.withheld() && (err != nil || sum != g.SHA256) {
			return fmt.Errorf("%w: grant %.40q was changed", ErrAltered, g.ID)
		}
	}
	head, err := r.firstHash()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	for i, e := range r.Events {
		head, err = e.digest(head)
		switch {
		case e.N != i+1:
			return fmt.Errorf("%w: event %d stands where event %d belongs", ErrAltered, e.N, i+1)
		case i == 0 && e.Hash != head:
			return fmt.Errorf("%w: the run's details, its grants or event 1 were changed", ErrAltered)
		case err != nil || e.Hash != head:
			return fmt.Errorf("%w: event %d was changed", ErrAltered, e.N)
		}
	}
	switch {
	case signed.Events != len(r.Events):
		return fmt.Errorf("%w: it has %d events, and %d were signed", ErrAltered, len(r.Events), signed.Events)
	case signed != seal{Version, r.Run.ID, len(r.Events), head}:
		return fmt.Errorf("%w: the signature is for other contents", ErrAltered)
	}
	return nil
}

func (g Grant) withheld() bool { return len(g.Revisions) == 0 }

// at returns the index of the revision that was in force at a moment.
func (g Grant) at(moment time.Time) int {
	later, _ := slices.BinarySearchFunc(g.Revisions, moment, func(r Revision, t time.Time) int {
		if r.Since.After(t) {
			return 1
		}
		return -1
	})
	return max(later-1, 0)
}

func (r *Receipt) checkGrants() error {
	if len(r.Grants) == 0 || r.Grants[len(r.Grants)-1].withheld() {
		return errors.New("the run's own grant is missing")
	}
	var chain []string
	for i, g := range r.Grants {
		for j := range g.Revisions {
			if err := r.checkRevision(i, j, chain); err != nil {
				return fmt.Errorf("grant %.40q, revision %d: %w", g.ID, j+1, err)
			}
		}
		chain = append(chain, g.ID)
	}
	c := r.Grants[len(r.Grants)-1].Revisions[0].Claims
	if run := r.Run; run.Grant != c.ID || run.Agent != c.Agent || run.Workspace != c.Workspace {
		return errors.New("the run's grant, agent or workspace is not that of the last grant")
	}
	return nil
}

// checkRevision checks revision j of grant i, whose ancestors are chain.
func (r *Receipt) checkRevision(i, j int, chain []string) error {
	g := r.Grants[i]
	revision := g.Revisions[j]
	c := &revision.Claims
	if c.Version != grant.Version {
		return fmt.Errorf("its format is version %d, and this grantfs reads version %d", c.Version, grant.Version)
	}
	if c.ID != g.ID || !slices.Equal(c.Chain, chain) || c.User != r.Run.User {
		return errors.New("its id, its ancestors or its user do not fit the chain")
	}
	if j > 0 {
		before := g.Revisions[j-1]
		if c.Agent != before.Claims.Agent || c.RootAgent != before.Claims.RootAgent || grant.Within(&before.Claims, c) != nil {
			return errors.New("it is not a widening of the revision before it")
		}
	}
	if i == 0 || r.Grants[i-1].withheld() {
		return nil
	}
	parent := r.Grants[i-1]
	bound := &parent.Revisions[parent.at(revision.Since)].Claims
	if c.RootAgent != bound.RootAgent {
		return errors.New("its root agent is not its parent's")
	}
	return grant.Within(c, bound)
}
