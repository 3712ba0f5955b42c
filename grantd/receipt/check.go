package receipt

import (
	"errors"
	"fmt"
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

// fileVersion is one version of one file.
type fileVersion struct{ path, version string }

// checker repeats, for each event of a log, the check that grantd or the node made at the time.
type checker struct {
	*Receipt
	grant Grant
	rules []*grant.Rules // by revision, compiled when first needed
	// revisions gives the index of each revision by its token's digest.
	revisions map[string]int
	// adopted is the newest revision that each witness is known to have had, whatever its clock says.
	adopted map[Witness]int
	seq     map[Witness]int64
	// wrote gives the number of the first event that made each version the run's own.
	wrote map[fileVersion]int
	// done has the Key of each action so far that needs the grant to be in force.
	done  map[string]bool
	spent grant.Money
}

// checkLog checks that the log is complete, and that the grant allowed each event.
func (r *Receipt) checkLog() error {
	g := r.Grants[len(r.Grants)-1]
	first := g.at(r.Run.Started)
	c := &checker{
		Receipt: r, grant: g, rules: make([]*grant.Rules, len(g.Revisions)), revisions: map[string]int{},
		adopted: map[Witness]int{Grantd: first, Node: first}, seq: map[Witness]int64{}, wrote: map[fileVersion]int{},
		done: map[string]bool{},
	}
	for i, revision := range g.Revisions {
		c.revisions[revision.Token] = i
	}
	for _, e := range r.Events {
		v := fileVersion{e.Path, e.Version}
		if stored := e.Kind == Published || e.Kind == Captured || e.Kind == Held || e.Kind == Inherited; stored && c.wrote[v] == 0 {
			c.wrote[v] = e.N
		}
	}
	for _, e := range r.Events {
		if err := c.checkSequence(e.Event); err != nil {
			return fmt.Errorf("%w: at event %d, %w", ErrLog, e.N, err)
		}
		if err := c.checkEvent(e); err != nil {
			return fmt.Errorf("%w: event %d, %s %q: %w", ErrOutside, e.N, e.Kind, e.Subject(), err)
		}
	}
	return nil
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
func (c *checker) checkEvent(e Entry) (err error) {
	i := max(c.adopted[e.Witness], c.grant.at(e.Time))
	claims := &c.grant.Revisions[i].Claims
	if c.rules[i] == nil {
		c.rules[i], err = claims.Rules()
		if err != nil {
			return err
		}
	}
	if e.IsFolded() {
		return nil
	}
	if err := c.checkInForce(e.Event, claims); err != nil {
		return err
	}
	return c.checkAction(e, claims, c.rules[i])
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
		return refusal(rules.Check(grant.Read, e.Path, c.owns(e, e.Version)))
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
		d = rules.Check(grant.Change, e.Path, c.owns(e, e.Base))
	}
	return refusal(d)
}

// inCapture reports whether a path is in this run's capture, whichever output area that has.
func (c *checker) inCapture(path string) bool {
	_, rest, found := strings.Cut("/"+path, "/"+grant.CaptureDir+"/")
	return found && (rest == ".gitignore" || strings.Contains("/"+rest, "/"+c.Run.ID+"/"))
}

// owns reports whether the run had written that version of the event's file. A node's events are placed among grantd's
// by its own clock, so their order proves nothing.
func (c *checker) owns(e Entry, version string) bool {
	n := c.wrote[fileVersion{e.Path, version}]
	return version != "" && n > 0 && (n < e.N || e.Witness == Node)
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
		if key := e.Key(); !c.done[key] && (e.Kind != Served || c.Run.Kind == KindAPI) {
			c.done[key] = true
			break
		}
		return nil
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
