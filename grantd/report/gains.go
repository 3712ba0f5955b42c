package report

import (
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Gain is one thing that a grant would be able to do, and now cannot. Its texts are safe.
type Gain struct{ Action, Target, Note string }

// Gains returns what approving a request for more would add to a grant now. Its errors are those of grant.Claims.Widen.
func Gains(old *grant.Claims, more grant.Scope, now time.Time) (gains []Gain, _ error) {
	wider, _, err := old.Widen(more, now)
	if err != nil {
		return nil, err
	}
	add := func(action string, targets []string, had func(string) bool, note string) {
		for _, target := range slices.DeleteFunc(slices.Clone(targets), had) {
			gains = append(gains, Gain{action, Safe(target), note})
		}
	}
	except := func(patterns []string) string {
		if len(patterns) == 0 {
			return ""
		}
		return ", except " + Sample(patterns)
	}
	add("read", wider.Allow, func(pattern string) bool {
		if strings.Contains(pattern, grant.CaptureDir) { // naming a capture shows it where a wider pattern did not
			return slices.Contains(old.Allow, pattern)
		}
		return slices.ContainsFunc(old.Allow, func(had string) bool { return had == "**" || within(pattern, had) })
	}, strings.TrimPrefix(except(wider.Deny), ", "))
	outcome := "published without review"
	if wider.Fork != "" {
		outcome = "in the fork " + Safe(wider.Fork)
	} else if wider.Mode == grant.Review {
		outcome = "held for review"
	}
	add("write", wider.Write, func(prefix string) bool {
		return slices.ContainsFunc(old.Write, func(had string) bool { return had == grant.Everything || within(prefix, had) })
	}, outcome+except(slices.Concat(wider.Deny, wider.Protect)))
	add("reach", wider.Egress, func(rule string) bool { return slices.Contains(old.Egress, rule) }, "")
	if more.TTL != 0 {
		gains = append(gains, Gain{"last", more.TTL.String(), "from the approval, unless it already lasts longer"})
	}
	return gains, nil
}
