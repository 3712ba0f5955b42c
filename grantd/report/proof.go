package report

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Proof is what a receipt that has verified establishes.
type Proof struct {
	receipt.Header
	// Agents are the audiences of the chain of grants, from the root.
	Agents     []string `json:"agents"`
	Amendments int      `json:"amendments"`
	receipt.Counts
}

// ProofOf sums up a receipt that has verified.
func ProofOf(r *receipt.Stream, counts receipt.Counts) Proof {
	p := Proof{Header: r.Header, Counts: counts}
	for _, g := range r.Grants {
		p.Agents, p.Amendments = append(p.Agents, g.Revisions[0].Claims.Agent), p.Amendments+len(g.Revisions)-1
	}
	return p
}

// String returns a few lines that are safe for a terminal.
func (p Proof) String() string {
	chain := Safe(strings.Join(append([]string{p.Run.User}, p.Agents...), " > "))
	if p.Amendments > 0 {
		chain += ", with " + Count(p.Amendments, "amendment")
	}
	text := fmt.Sprintf("verified: run %s stayed inside its grant\n", Safe(p.Run.ID))
	line := func(name, value string) { text += fmt.Sprintf("  %-10s %s\n", name, value) }
	line("status", Status(p.Run))
	line("authority", chain)
	line("events", fmt.Sprintf("%d seen by grantd, %d reported by the node", p.Seen, p.Reported))
	line("sealed", fmt.Sprintf("%s, edition %d", p.Sealed.Local().Format(time.DateTime), p.Edition))
	if p.Unlisted > 0 {
		line("note", Count(int(p.Unlisted), "action")+" past the log's limits could only be counted, not judged")
	}
	if p.Run.State == receipt.StateLost {
		line("note", "the node was lost, and may have done more than it reported")
	}
	return text
}

// Verify verifies a run's receipt, and describes the outcome.
func Verify(ctx context.Context, client *api.Client, run string) (verified bool, text string) {
	r, err := client.OpenReceipt(ctx, run)
	if err != nil {
		return false, err.Error()
	}
	defer r.Close()
	keys, err := client.Keys(ctx)
	if err != nil {
		return false, err.Error()
	}
	counts, err := r.Verify(keys)
	if err != nil {
		return false, err.Error()
	}
	return true, "receipt verified, " + Count(counts.Seen+counts.Reported, "event")
}
