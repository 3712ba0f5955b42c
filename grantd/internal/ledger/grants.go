package ledger

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Grant is the record of a grant.
type Grant struct {
	// Token is the one now in force.
	Token string
	// Revoked is the earliest revocation of the grant or of an ancestor.
	Revoked *api.Revocation
}

// A revocation is looked up through the lineage, never copied down it, so that it also reaches a child that was being
// delegated at that very moment.
const (
	grantColumns   = `g.id, g.token, x.id, x.revoked_by, x.revoked`
	joinRevocation = ` LEFT JOIN grants x ON x.id = (
		SELECT a.id FROM lineage l JOIN grants a ON a.id = l.ancestor_id
		WHERE l.grant_id = g.id AND a.revoked IS NOT NULL ORDER BY a.revoked LIMIT 1) `
	selectGrants = `SELECT ` + grantColumns + ` FROM grants g` + joinRevocation
)

// scanWithGrant reads a row that starts with grantColumns.
func (l *Ledger) scanWithGrant(rows *sql.Rows, g *Grant, rest ...any) error {
	var own string
	var id, by sql.NullString
	var when time.Time
	if err := rows.Scan(append([]any{&own, &g.Token, &id, &by, intoTime(&when)}, rest...)...); err != nil {
		return err
	}
	if id.Valid {
		g.Revoked = &api.Revocation{Grant: id.String, By: by.String, Time: when}
	} else {
		g.Revoked = l.reserve.revocationOf(own)
	}
	return nil
}

func (l *Ledger) scanGrant(rows *sql.Rows, g *Grant) error { return l.scanWithGrant(rows, g) }

// MaxDescendants is how many grants can descend from one root grant, so that an agent in a loop cannot fill the disk.
const MaxDescendants = 100_000

// AddGrant records a new grant, whose ancestors the ledger has. It returns ErrCondition past MaxDescendants.
func (l *Ledger) AddGrant(ctx context.Context, c *grant.Claims, token string, now time.Time) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		if len(c.Chain) > 0 {
			err := t.change(ctx, `UPDATE grants SET delegated = delegated + 1 WHERE id = $1 AND delegated < $2`, c.Chain[0], MaxDescendants)
			if err != nil {
				return err
			}
		}
		err := t.exec(ctx, `INSERT INTO grants (id, token, user_name, agent, created, expires) VALUES ($1, $2, $3, $4, $5, $6)`,
			c.ID, token, c.User, c.Agent, now.UnixNano(), c.Expiry().UnixNano())
		if err != nil {
			return err
		}
		for _, ancestor := range append(slices.Clone(c.Chain), c.ID) {
			if err := t.exec(ctx, `INSERT INTO lineage (grant_id, ancestor_id) VALUES ($1, $2)`, c.ID, ancestor); err != nil {
				return err
			}
		}
		t.notify(Notice{Kind: noticeMinted, subject: c.ID})
		return t.revise(ctx, c, token, receipt.Revision{})
	})
}

// Grant returns the grant with that id.
func (l *Ledger) Grant(ctx context.Context, id string) (*Grant, error) {
	return first(all(ctx, l.hot, l.scanGrant, selectGrants+`WHERE g.id = $1`, id))
}

// FindGrants returns up to two grants that v may see and whose ids start with prefix.
func (l *Ledger) FindGrants(ctx context.Context, v Viewer, prefix string) ([]Grant, error) {
	return all(ctx, l.db, l.scanGrant, selectGrants+`WHERE `+concernsViewer+` AND g.id >= $3 AND g.id < $4 LIMIT 2`,
		v.Name, v.All, prefix, afterPrefix(prefix))
}

// Grants returns the grants that v may see, newest first.
func (l *Ledger) Grants(ctx context.Context, v Viewer, f api.GrantFilter, now time.Time) ([]Grant, error) {
	if f.All {
		return all(ctx, l.db, l.scanGrant, selectGrants+`WHERE `+concernsViewer+` ORDER BY g.created DESC LIMIT $3`, v.Name, v.All, f.Limit)
	}
	return all(ctx, l.db, l.scanGrant, selectLiveGrants, v.Name, v.All, f.Limit, now.UnixNano())
}

// selectLiveGrants sorts by a sum, so that the database finds the few live grants and does not go through all by age.
const selectLiveGrants = selectGrants + `WHERE ` + concernsViewer + ` AND g.expires > $4 AND g.revoked IS NULL AND x.id IS NULL
	ORDER BY g.created + 0 DESC LIMIT $3`

// Delegated reports whether a grant descends from one whose audience is agent.
func (l *Ledger) Delegated(ctx context.Context, id, agent string) (bool, error) {
	var yes bool
	err := l.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM lineage l JOIN grants a ON a.id = l.ancestor_id
		WHERE l.grant_id = $1 AND a.id <> $1 AND a.agent = $2)`, id, agent).Scan(&yes)
	return yes, err
}

// Amendment replaces the token in force for a grant with one that lasts longer or allows more.
type Amendment struct {
	Claims   *grant.Claims
	Old, New string
	// By is who decided on it, and Reason why it was asked for.
	By, Reason string
}

// Amend puts a new token in force, or returns ErrCondition if the old one no longer is.
func (l *Ledger) Amend(ctx context.Context, a *Amendment) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error { return t.amend(ctx, a) })
}

func (t *txn) amend(ctx context.Context, a *Amendment) error {
	err := t.change(ctx, `UPDATE grants SET token = $3, expires = $4 WHERE id = $1 AND token = $2`,
		a.Claims.ID, a.Old, a.New, a.Claims.Expiry().UnixNano())
	if err != nil {
		return err
	}
	t.notify(Notice{Kind: api.NoticeGrant, subject: a.Claims.ID})
	return t.amended(ctx, a)
}
