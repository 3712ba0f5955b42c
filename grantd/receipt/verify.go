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

// Counts sums up a log.
type Counts struct {
	// Seen counts the events that grantd saw itself, and Reported those of the node.
	Seen     int `json:"events_seen_by_grantd"`
	Reported int `json:"events_reported_by_node"`
	// Unlisted counts actions past the log's limits, which could not be judged again.
	Unlisted int64 `json:"unlisted"`
}

func (c *Counts) add(e Event) {
	if e.Witness == Grantd {
		c.Seen++
	} else {
		c.Reported++
	}
	if e.IsFolded() {
		c.Unlisted += 1 + e.Repeats
	}
}

// Verify is that of the receipt's Stream.
func (r *Receipt) Verify(keys grant.KeySet) error {
	_, err := r.Stream().Verify(keys)
	return err
}

// Verify succeeds if one of keys signed the receipt as it stands, each grant lies within its parent, and the run's grant
// allowed each recorded action when it happened. It needs nothing else, not even the time, and reads the events once.
func (s *Stream) Verify(keys grant.KeySet) (Counts, error) {
	var counts Counts
	if err := s.checkVersion(); err != nil {
		return counts, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	// What the grants or the log say is wrong counts only once the receipt is known to be as it was signed.
	var log *checker
	grantsErr := s.checkGrants()
	if grantsErr == nil {
		log = s.newChecker()
	}
	err := s.checkSeal(keys, func(e Entry) {
		counts.add(e.Event)
		if log != nil {
			log.add(e)
		}
	})
	switch {
	case err != nil:
	case grantsErr != nil:
		err = fmt.Errorf("%w: %w", ErrGrants, grantsErr)
	default:
		err = log.verdict()
	}
	if err == nil && slices.ContainsFunc(s.Grants, Grant.withheld) {
		err = ErrWithheld
	}
	return counts, err
}

// checkSeal checks the signature and the chain of hashes, and passes each event on.
func (s *Stream) checkSeal(keys grant.KeySet, each func(Entry)) error {
	var signed seal
	payload, err := keys.Open(SignatureType, s.Signature)
	if err == nil {
		err = json.Unmarshal(payload, &signed)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrSignature, err)
	}
	for _, g := range s.Grants {
		if sum, err := digest("", g.Revisions); !g.withheld() && (err != nil || sum != g.SHA256) {
			return fmt.Errorf("%w: grant %.40q was changed", ErrAltered, g.ID)
		}
	}
	end, err := s.startChain()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	err = s.Events(func(e Entry) error {
		switch err := end.extend(e); {
		case e.N != end.Events:
			return fmt.Errorf("%w: event %d stands where event %d belongs", ErrAltered, e.N, end.Events)
		case e.N == 1 && e.Hash != end.Head:
			return fmt.Errorf("%w: the run's details, its grants or event 1 were changed", ErrAltered)
		case err != nil || e.Hash != end.Head:
			return fmt.Errorf("%w: event %d was changed", ErrAltered, e.N)
		}
		each(e)
		return nil
	})
	switch {
	case err != nil:
		return err
	case signed.Events != end.Events:
		return fmt.Errorf("%w: it has %d events, and %d were signed", ErrAltered, end.Events, signed.Events)
	case signed != end:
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

func (s *Stream) checkGrants() error {
	if len(s.Grants) == 0 || s.Grants[len(s.Grants)-1].withheld() {
		return errors.New("the run's own grant is missing")
	}
	var chain []string
	for i, g := range s.Grants {
		for j := range g.Revisions {
			if err := s.checkRevision(i, j, chain); err != nil {
				return fmt.Errorf("grant %.40q, revision %d: %w", g.ID, j+1, err)
			}
		}
		chain = append(chain, g.ID)
	}
	c := s.Grants[len(s.Grants)-1].Revisions[0].Claims
	if run := s.Run; run.Grant != c.ID || run.Agent != c.Agent || run.Workspace != c.Workspace {
		return errors.New("the run's grant, agent or workspace is not that of the last grant")
	}
	return nil
}

// checkRevision checks revision j of grant i, whose ancestors are chain.
func (s *Stream) checkRevision(i, j int, chain []string) error {
	g := s.Grants[i]
	revision := g.Revisions[j]
	c := &revision.Claims
	if c.Version != grant.Version {
		return fmt.Errorf("its format is version %d, and this grantfs reads version %d", c.Version, grant.Version)
	}
	if c.ID != g.ID || !slices.Equal(c.Chain, chain) || c.User != s.Run.User {
		return errors.New("its id, its ancestors or its user do not fit the chain")
	}
	if j > 0 {
		before := g.Revisions[j-1]
		if c.Agent != before.Claims.Agent || c.RootAgent != before.Claims.RootAgent || grant.Within(&before.Claims, c) != nil {
			return errors.New("it is not a widening of the revision before it")
		}
	}
	if i == 0 || s.Grants[i-1].withheld() {
		return nil
	}
	parent := s.Grants[i-1]
	bound := &parent.Revisions[parent.at(revision.Since)].Claims
	if c.RootAgent != bound.RootAgent {
		return errors.New("its root agent is not its parent's")
	}
	return grant.Within(c, bound)
}
