package receipt

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// maxLateness is how long after the end of a grant an action may be dated. A node that is cut off goes on for half a
// minute, and its clock may be a minute out.
const maxLateness = 2 * time.Minute

// PublishGrace is how long after its grant has run out a run may still publish.
const PublishGrace = 10 * time.Minute

// FoundDone is the Reason of a change that is dated when grantd found it done, rather than when it was done.
const FoundDone = "done by an earlier attempt at the cut"

// InFork is the Reason of a Held event for a change that went into the run's fork.
const InFork = "made in a fork"

// RolledBack is the Reason of a Discarded event for a change that reached the bucket, and was taken back.
const RolledBack = "its cut could not be finished, and was rolled back"

// Digest stands for a text in a set that may have millions.
type Digest [16]byte

// DigestOf returns the start of the text's SHA-256.
func DigestOf(text string) Digest {
	sum := sha256.Sum256([]byte(text))
	return Digest(sum[:len(Digest{})])
}

func fileVersion(path, version string) Digest {
	return DigestOf(strconv.Itoa(len(path)) + ":" + path + version)
}

// fault is what is wrong with the event of that number.
type fault struct {
	n   int
	err error
}

// checker repeats, for each event of a log, the check that grantd or the node made at the time.
type checker struct {
	*Header
	grant Grant
	rules []*grant.Rules // by revision, compiled when first needed
	// revisions gives the index of each revision by its token's digest.
	revisions map[string]int
	// adopted is the newest revision that each witness is known to have had, whatever its clock says.
	adopted map[Witness]int
	seq     map[Witness]int64
	// wrote has the versions that are the run's own, where that gives it a right which it would otherwise lack.
	wrote map[Digest]struct{}
	// awaited has the first of a node's events that is a fault unless the run turns out to have written that version. Those
	// events are placed among grantd's by the node's own clock, so their order proves nothing.
	awaited map[Digest]fault
	// done has the Key of each action so far that needs the grant to be in force.
	done  map[Digest]struct{}
	spent grant.Money
	first fault
}

// newChecker needs a chain of grants that holds.
func (s *Stream) newChecker() *checker {
	g := s.Grants[len(s.Grants)-1]
	first := g.at(s.Run.Started)
	c := &checker{
		Header: &s.Header, grant: g, rules: make([]*grant.Rules, len(g.Revisions)), revisions: map[string]int{},
		adopted: map[Witness]int{Grantd: first, Node: first}, seq: map[Witness]int64{},
		wrote: map[Digest]struct{}{}, awaited: map[Digest]fault{}, done: map[Digest]struct{}{},
	}
	for i, revision := range g.Revisions {
		c.revisions[revision.Token] = i
	}
	return c
}

// add checks that the next event continues the log, and that the grant allowed it.
func (c *checker) add(e Entry) {
	defer c.noteWrite(e.Event)
	if c.first.err != nil {
		return
	}
	if err := c.checkSequence(e.Event); err != nil {
		c.first = fault{e.N, fmt.Errorf("%w: at event %d, %w", ErrLog, e.N, err)}
	} else if err := c.checkEvent(e); err != nil {
		c.first = outside(e, err)
	}
}

func outside(e Entry, err error) fault {
	return fault{e.N, fmt.Errorf("%w: event %d, %s %q: %w", ErrOutside, e.N, e.Kind, e.Subject(), err)}
}

// verdict returns the first fault of the whole log.
func (c *checker) verdict() error {
	first := c.first
	for _, f := range c.awaited {
		if first.err == nil || f.n < first.n {
			first = f
		}
	}
	return first.err
}

func (c *checker) noteWrite(e Event) {
	if e.Kind != Published && e.Kind != Captured && e.Kind != Held && e.Kind != Inherited {
		return
	}
	// Later revisions are only wider.
	rules, err := c.rulesOf(0)
	if err == nil && rules.Check(grant.Read, e.Path, false).Allowed && rules.Check(grant.Change, e.Path, false).Allowed {
		return
	}
	v := fileVersion(e.Path, e.Version)
	c.wrote[v] = struct{}{}
	delete(c.awaited, v)
}

func (c *checker) rulesOf(revision int) (_ *grant.Rules, err error) {
	if c.rules[revision] == nil {
		c.rules[revision], err = c.grant.Revisions[revision].Claims.Rules()
	}
	return c.rules[revision], err
}

// checkSequence checks that an event continues its witness's log.
func (c *checker) checkSequence(e Event) error {
	if !e.Witness.CanWitness(e.Kind) {
		return fmt.Errorf("%.20q cannot have witnessed %.20q", e.Witness, e.Kind)
	}
	c.seq[e.Witness]++
	if e.Seq != c.seq[e.Witness] {
		return fmt.Errorf("the %s's number is %d where %d is due", e.Witness, e.Seq, c.seq[e.Witness])
	}
	if e.Kind == Amended {
		i, known := c.revisions[e.SHA256]
		if !known {
			return errors.New("the amendment is not among the grant's revisions")
		}
		c.adopted[e.Witness] = max(c.adopted[e.Witness], i)
	}
	return nil
}

// checkEvent returns why the grant then in force did not allow what the event records.
func (c *checker) checkEvent(e Entry) error {
	i := max(c.adopted[e.Witness], c.grant.at(e.Time))
	claims := &c.grant.Revisions[i].Claims
	rules, err := c.rulesOf(i)
	if err != nil || e.IsFolded() {
		return err
	}
	if err := c.checkInForce(e.Event, claims); err != nil {
		return err
	}
	return c.checkAction(e, claims, rules)
}

func (c *checker) checkAction(e Entry, claims *grant.Claims, rules *grant.Rules) error {
	if c.Run.Follows.As == Replay {
		switch e.Kind {
		case Staged, Replayed:
			return nil // it is stored nowhere, and takes no authority
		case Published, Deleted, Captured, Held, Connected, Requested, Secret, Fetched, Pushing, Pushed, Created, Delegated:
			return errors.New("a replay has no effects")
		default:
		}
	}
	switch e.Kind {
	case Read, Served:
		return c.checkVersionOf(e, e.Version, grant.Read, rules)
	case Inherited:
		if c.Run.Session == "" || c.Run.Follows.As != Resume {
			return errors.New("the run continues no session")
		}
		return nil
	case Staged:
		if c.inCapture(e.Path) {
			return nil // the event that publishes or holds it is checked instead
		}
		return refusal(rules.Check(grant.Write, e.Path, false))
	case Published, Deleted, Captured:
		if claims.Mode != grant.Direct {
			return errors.New("only a grant in direct mode publishes")
		}
		if e.Kind != Captured && rules.Scratch(e.Path) {
			return errors.New("it is a scratch path")
		}
		return c.checkChange(e, claims, rules)
	case Held, Replayed:
		if e.Action == "" && claims.Capture && c.inCapture(e.Path) {
			return nil // a captured file that had nowhere to go
		}
		return c.checkChange(e, claims, rules)
	case Model:
		return errors.Join(refusal(rules.Check(grant.CallModel, e.Target, false)), c.spend(e.Call, claims.Budget))
	case Requested:
		if e.Action == grant.RequestWithSecret && e.Witness == Grantd {
			return refusal(rules.Check(e.Action, e.Target, false))
		}
		return refusal(rules.Check(grant.Request, e.Target, false))
	case Secret:
		if e.Action == grant.InjectSecret { // a Requested event follows, and is checked by method and path
			return refusal(rules.Check(e.Action, e.Target, false))
		}
		return refusal(rules.Check(grant.UseSecret, e.Target, false))
	default:
		if action, reaches := actions[e.Kind]; reaches {
			return refusal(rules.Check(action, e.Target, false))
		}
		return nil
	}
}

// actions gives the action behind each kind of event that needs no more than one check of its target.
var actions = map[Kind]grant.Action{
	Connected: grant.Connect, Fetched: grant.Fetch,
	Pushing: grant.Push, Pushed: grant.Push, Created: grant.CreateRepo,
}

func (c *checker) checkChange(e Entry, claims *grant.Claims, rules *grant.Rules) error {
	if e.Kind == Captured || e.Action == Capture {
		owner := c.Run.ID
		if c.Run.Kind == KindAPI { // it applies another run's held capture
			owner, _, _ = strings.Cut(strings.TrimPrefix(e.Path, claims.Outputs+"/"+grant.CaptureDir+"/"), "/")
		}
		return refusal(rules.CheckCapture(owner, e.Path))
	}
	action := grant.Write
	if e.Action == grant.Symlink {
		action = grant.Symlink
	}
	d := rules.Check(action, e.Path, false)
	if d.Allowed && (e.Base != "" || e.Kind == Deleted) {
		return c.checkVersionOf(e, e.Base, grant.Change, rules)
	}
	return refusal(d)
}

// inCapture reports whether a path is in this run's capture, whichever output area that has.
func (c *checker) inCapture(path string) bool {
	_, rest, found := strings.Cut("/"+path, "/"+grant.CaptureDir+"/")
	return found && (rest == ".gitignore" || strings.Contains("/"+rest, "/"+c.Run.ID+"/"))
}

// checkVersionOf checks an action on a version of the event's file, which the grant may allow only if the run wrote it.
func (c *checker) checkVersionOf(e Entry, version string, action grant.Action, rules *grant.Rules) error {
	err := refusal(rules.Check(action, e.Path, false))
	if err == nil || version == "" {
		return err
	}
	v, ifOwn := fileVersion(e.Path, version), refusal(rules.Check(action, e.Path, true))
	if _, own := c.wrote[v]; own {
		return ifOwn
	}
	if e.Witness != Node || ifOwn != nil {
		return err
	}
	if _, known := c.awaited[v]; !known {
		c.awaited[v] = outside(e, err)
	}
	return nil
}

// checkInForce refuses an action that came after the end of the grant.
func (c *checker) checkInForce(e Event, claims *grant.Claims) error {
	expiry := claims.Expiry()
	switch e.Kind {
	case Published, Deleted, Captured:
		if e.Reason == FoundDone {
			return nil
		}
		expiry = expiry.Add(PublishGrace)
	case Read, Served, Connected, Requested, Secret, Fetched, Exec:
		// Repeats are counted at the end. What a node sends to be held may be based on stored versions, which are served.
		key := DigestOf(e.Key())
		if _, repeat := c.done[key]; repeat || e.Kind == Served && c.Run.Kind != KindAPI {
			return nil
		}
		c.done[key] = struct{}{}
	case Model:
		if e.Call != nil && e.Call.Estimated {
			return nil // an abandoned call is logged when its run ends, which may be much later
		}
	case Pushing, Created, Delegated:
	default:
		return nil
	}
	if c.Revoked != nil && e.Time.After(c.Revoked.Time.Add(maxLateness)) {
		return errors.New("the grant had been revoked")
	}
	if e.Time.After(expiry.Add(maxLateness)) {
		return errors.New("the grant had expired")
	}
	return nil
}

func (c *checker) spend(call *Call, budget grant.Money) error {
	if call == nil || call.Cost < 0 {
		return errors.New("it has no cost")
	}
	if grant.Money(call.Cost) > budget-c.spent {
		return fmt.Errorf("it passes the budget of %s", budget)
	}
	c.spent += grant.Money(call.Cost)
	return nil
}

func refusal(d grant.Decision) error {
	if d.Allowed {
		return nil
	}
	return errors.New(d.Rule.String())
}
