package ledger

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// revise records that a token is in force from now. Of the revision it takes By and Reason.
func (t *txn) revise(ctx context.Context, c *grant.Claims, token string, r receipt.Revision) error {
	r.Since, r.Token, r.Claims = time.Now().UTC(), receipt.TokenDigest(token), *c
	return t.exec(ctx, `INSERT INTO revisions (grant_id, serial, revision)
		SELECT $1, COALESCE(MAX(serial), 0) + 1, $2 FROM revisions WHERE grant_id = $1`, c.ID, asJSON{r})
}

// amended records an amendment, also in the logs of the runs that it reaches.
func (t *txn) amended(ctx context.Context, a *Amendment) error {
	var before receipt.Revision
	err := t.QueryRowContext(ctx, `SELECT revision FROM revisions WHERE grant_id = $1 ORDER BY serial DESC LIMIT 1`,
		a.Claims.ID).Scan(intoJSON(&before))
	if err != nil {
		return err
	}
	if err := t.revise(ctx, a.Claims, a.New, receipt.Revision{By: a.By, Reason: a.Reason}); err != nil {
		return err
	}
	runs, err := all(ctx, t, scanText, `SELECT id FROM runs WHERE grant_id = $1 AND state = 'running' ORDER BY id`, a.Claims.ID)
	event := receipt.Event{
		Kind: receipt.Amended, Target: gained(&before.Claims, a.Claims), SHA256: receipt.TokenDigest(a.New),
		Reason: strings.TrimSuffix("by "+a.By+": "+a.Reason, ": "),
	}
	for _, run := range runs {
		err = errors.Join(err, t.append(ctx, run, []receipt.Event{event}))
	}
	return err
}

// gained describes what a widening added. A widening only ever appends to a list.
func gained(before, after *grant.Claims) string {
	var gains []string
	add := func(verb string, before, after []string) {
		for _, item := range after[min(len(before), len(after)):] {
			gains = append(gains, verb+" "+item)
		}
	}
	add("read", before.Allow, after.Allow)
	add("write", before.Write, after.Write)
	add("reach", before.Egress, after.Egress)
	if after.Expires != before.Expires {
		gains = append(gains, "until "+after.Expiry().UTC().Format(time.RFC3339))
	}
	return cmp.Or(strings.Join(gains, ", "), "nothing new")
}

// Delegation records that a run made a child grant, so that the child's runs are that run's children.
func (l *Ledger) Delegation(ctx context.Context, run string, child *grant.Claims) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		if err := t.exec(ctx, `UPDATE grants SET delegator = $2 WHERE id = $1`, child.ID, run); err != nil {
			return err
		}
		return t.append(ctx, run, []receipt.Event{{Kind: receipt.Delegated, Target: child.ID, Reason: "to " + child.Agent}})
	})
}

// chain returns a grant after its ancestors, each with all its revisions.
func (l *Ledger) chain(ctx context.Context, id string) (chain []receipt.Grant, err error) {
	// A child comes first, so that its parent has each revision that the child was checked against.
	for {
		revisions, err := all(ctx, l.db, scanJSON[receipt.Revision], `SELECT revision FROM revisions WHERE grant_id = $1 ORDER BY serial`, id)
		made, err := first(revisions, err)
		if err != nil {
			return nil, err
		}
		chain = append([]receipt.Grant{{ID: id, Revisions: revisions}}, chain...)
		ancestors := made.Claims.Chain
		if len(ancestors) == 0 {
			return chain, nil
		}
		id = ancestors[len(ancestors)-1]
	}
}
