package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Outcomes that are not the kind of an event.
const (
	// untouched means that no event decides the path.
	untouched = "untouched"
	// unlisted means that only the capture's manifest can tell.
	unlisted = "unlisted"
	// transient means that the path was staged, and was gone again before a cut.
	transient = "transient"
	// directory means that the events are about what is below the path.
	directory = "directory"
)

// Explanation says what became of one path in a run.
type Explanation struct {
	Run  string `json:"run"`
	Path string `json:"path"`
	// Outcome is the kind of the deciding event, or else untouched, unlisted, transient or directory.
	Outcome string `json:"outcome"`
	Why     string `json:"why"`
	// Events are those about the path or below it, in order.
	Events []receipt.Event `json:"events"`
	// below sums up a directory.
	below Summary
}

// Explain fetches what is known of a workspace path in the run that ref names. If outside is set, the path is first
// taken to be one from the root of the run's sandbox.
func Explain(ctx context.Context, client *api.Client, ref, target string, outside bool) (Explanation, error) {
	run, err := client.FindRun(ctx, ref)
	if err != nil {
		return Explanation{}, err
	}
	var events []receipt.Event
	err = client.Events(ctx, run.ID, func(e receipt.Event) error {
		if e.Target == "" && within(e.Path, target) || outside && (within(origin(run.ID, e.Path), "/"+target) || isManifest(run.ID, e)) {
			events = append(events, e)
		}
		return nil
	})
	if err != nil {
		return Explanation{}, err
	}
	// The explanation works without the grant, which the caller may have no right to see.
	record, err := client.FindGrant(ctx, run.Grant)
	if err != nil && api.CodeOf(err) != api.CodeNotFound {
		return Explanation{}, err
	}
	return explain(run, record.Claims, events, target, outside)
}

func explain(run api.Run, claims *grant.Claims, events []receipt.Event, target string, outside bool) (Explanation, error) {
	x := Explanation{Run: run.ID, Path: cmp.Or(target, "/"), Events: []receipt.Event{}}
	name := func(e receipt.Event) string { return e.Path }
	captured := func(e receipt.Event) string { return origin(run.ID, e.Path) }
	inWorkspace := slices.ContainsFunc(events, func(e receipt.Event) bool { return within(e.Path, target) })
	if outside && (!inWorkspace || slices.ContainsFunc(events, func(e receipt.Event) bool { return within(captured(e), "/"+target) })) {
		target, name = "/"+target, captured
		x.Path = target
	}
	var all, exact Log
	for _, e := range events {
		if within(name(e), target) {
			x.Events = append(x.Events, e)
			all.add(e)
		}
		if name(e) == target {
			exact.add(e)
		}
	}
	slices.SortStableFunc(x.Events, func(a, b receipt.Event) int { return a.Time.Compare(b.Time) })
	if slices.ContainsFunc(x.Events, func(e receipt.Event) bool { return name(e) != target }) {
		x.Outcome, x.Why, x.below = directory, "the run touched paths below it", all.Summary(run)
		return x, nil
	}
	for _, section := range exact.Summary(run).sections() {
		if len(section.events) > 0 {
			x.Outcome, x.Why = string(section.events[0].Kind), verdict(run, section.events[0])
			return x, nil
		}
	}
	var err error
	manifest := slices.IndexFunc(events, func(e receipt.Event) bool { return isManifest(run.ID, e) })
	x.Outcome = untouched
	switch {
	case len(x.Events) > 0:
		x.Outcome, x.Why = transient, "it was written, and removed or renamed before it was due to be published"
	case strings.HasPrefix(target, "/") && manifest >= 0:
		x.Outcome, x.Why = unlisted, "it was not captured as a file of its own; "+events[manifest].Path+
			" names every change outside the workspace, with those that went into "+receipt.CaptureLayer
	case strings.HasPrefix(target, "/"):
		x.Why = notCaptured(run, claims)
	default:
		x.Why, err = allowance(claims, target)
	}
	return x, err
}

// verdict describes the event that decides a path's outcome.
func verdict(run api.Run, e receipt.Event) string {
	switch e.Kind {
	case receipt.Staged:
		if run.State == api.StateRunning {
			return "it waits on the node for the next cut; `grantfs sync` publishes it now"
		}
		return "it is still on the disk of the node " + run.Node + "; `grantfs recover` there publishes it"
	case receipt.Held:
		return e.Reason + "; " + heldHint(run, e)
	case receipt.Applied:
		return withReason("it was held, and someone has since published it", e)
	case receipt.Discarded:
		return withReason("it was held, and someone has since dropped it", e)
	case receipt.Published:
		return withReason(fmt.Sprintf("it reached %s as version %s", object(run, e), e.Version), e)
	case receipt.Deleted:
		return withReason("it was removed from the workspace", e)
	case receipt.Captured:
		return "it was outside the workspace, and is kept as " + object(run, e)
	case receipt.Refused:
		return fmt.Sprintf("the run could not %s it: %s", verb(e.Action), Because(e.Reason, e.Hint))
	case receipt.Served:
		if run.Kind != api.KindAPI {
			return "grantd sent version " + e.Version + " to the node, and no program opened it"
		}
		fallthrough
	case receipt.Read:
		return withReason("the run read version "+e.Version+" and did not change it", e)
	default:
		return e.Reason
	}
}

func withReason(text string, e receipt.Event) string {
	if e.Reason == "" {
		return text
	}
	return text + " (" + e.Reason + ")"
}

func object(run api.Run, e receipt.Event) string { return run.Workspace.String() + "/" + e.Path }

func notCaptured(run api.Run, claims *grant.Claims) string {
	switch {
	case run.Kind != api.KindSandbox:
		return "the run had no sandbox, and so nothing outside the workspace; give a path relative to the workspace"
	case claims != nil && !claims.Capture:
		return "the grant has capture off, so nothing outside the workspace is kept"
	case run.Exit == nil:
		return "what is outside the workspace is captured when the sandbox ends"
	}
	return "the run changed nothing outside the workspace"
}

// allowance says what the grant would have let the run do with a path that it did not touch.
func allowance(claims *grant.Claims, target string) (string, error) {
	const text = "the run did not read it, write it or try to"
	if claims == nil || target == "" {
		return text, nil
	}
	rules, err := claims.Rules()
	if err != nil {
		return "", err
	}
	if rules.Scratch(target) {
		return "the grant makes it scratch, so it is never published", nil
	}
	parts := []string{text}
	for _, action := range []grant.Action{grant.Read, grant.Write} {
		if d := rules.Check(action, target, false); d.Allowed {
			parts = append(parts, "it may "+verb(action)+" it")
		} else {
			parts = append(parts, fmt.Sprintf("it may not %s it (%s)", verb(action), Because(d.Rule.String(), d.Hint(action, target))))
		}
	}
	return strings.Join(parts, "; "), nil
}

// String returns the explanation as text that is safe for a terminal.
func (x Explanation) String() string {
	if x.Outcome == directory {
		return fmt.Sprintf("below %s in run %s:\n%s", Safe(x.Path), ShortID(x.Run), x.below.listing())
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s\n  %s\n", Safe(x.Path), Safe(x.Outcome), Safe(x.Why))
	recent := x.Events[max(len(x.Events)-maxListed, 0):]
	if len(recent) > 0 {
		b.WriteString("\n")
	}
	for _, e := range recent {
		fmt.Fprintln(&b, Event(e))
	}
	return b.String()
}

// within reports whether path is dir or below it. Paths outside the workspace start with a slash, and are not below "".
func within(path, dir string) bool {
	return path == dir || dir == "" && !strings.HasPrefix(path, "/") || dir != "" && strings.HasPrefix(path, dir+"/")
}

// captureDir is where in its output area a run's capture goes.
func captureDir(run string) string { return grant.CaptureDir + "/" + run }

// origin returns where in the sandbox the subject of an event was, or "" if it was in the workspace.
func origin(run, eventPath string) string {
	if strings.HasPrefix(eventPath, "/") {
		return eventPath
	}
	_, rest, ok := strings.Cut(eventPath, captureDir(run))
	if !ok {
		return ""
	}
	_, rest, ok = strings.Cut(rest, "/"+receipt.CaptureFiles+"/")
	if !ok {
		return ""
	}
	return "/" + rest
}

func isManifest(run string, e receipt.Event) bool {
	return strings.HasSuffix(e.Path, "/"+receipt.CaptureManifest) && strings.Contains(e.Path, captureDir(run)) &&
		!strings.Contains(e.Path, "/"+receipt.CaptureFiles+"/")
}
