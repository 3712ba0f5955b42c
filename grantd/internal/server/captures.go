package server

import (
	"context"
	"errors"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/gate/records"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// originCacheSize lets a listing of an output area with thousands of captures be repeated without reading the ledger.
const originCacheSize = 1 << 13

// capturePolicy decides who may see a capture: only a grant that reads everything that the captured run could.
type capturePolicy struct {
	grants  *grantStore
	ledger  *ledger.Ledger
	records *records.Records
	// origins caches finished runs, whose grants can no longer change.
	origins *lru.Cache[captureID, origin]
}

// captureID names a run as it is known in a workspace.
type captureID struct {
	workspace grant.Workspace
	run       string
}

// origin describes what a capture may contain: anything that its run could read.
type origin struct {
	// claims is nil if nothing is known of the run.
	claims *grant.Claims
	// earlier are the runs whose captures it could read by name, or began with.
	earlier []string
	// final means that the run has ended, so that its grant cannot widen.
	final bool
}

func originOf(claims *grant.Claims, follows receipt.Link, final bool) origin {
	o := origin{claims: claims, earlier: claims.NamedCaptures(), final: final}
	if follows.As == receipt.Resume {
		o.earlier = append(o.earlier, follows.Run)
	}
	return o
}

// origin looks a run up in the ledger or, if the ledger has lost it, in the receipts of the workspace w.
func (p *capturePolicy) origin(ctx context.Context, w grant.Workspace, run string) (o origin, _ error) {
	if o, ok := p.origins.Get(captureID{w, run}); ok {
		return o, nil
	}
	record, err := p.ledger.Run(ctx, run)
	if errors.Is(err, ledger.ErrNotFound) {
		o, err = p.originInReceipt(ctx, w, run)
	} else if err == nil {
		var g *currentGrant
		g, err = p.grants.compile(record.Authority)
		if err == nil {
			o = originOf(g.claims, record.Follows, record.State == api.StateFinished)
		}
	}
	if err == nil && o.final {
		p.origins.Add(captureID{w, run}, o)
	}
	return o, err
}

func (p *capturePolicy) originInReceipt(ctx context.Context, w grant.Workspace, run string) (o origin, _ error) {
	for edition := 1; ; edition++ {
		r, err := p.records.Receipt(ctx, w, run, edition)
		if err != nil {
			// A receipt that cannot be parsed is treated like a missing one.
			if api.CodeOf(err) != api.CodeUnavailable && ctx.Err() == nil || errors.Is(err, storage.ErrNotFound) {
				err = nil
			}
			return o, err
		}
		r.Close()
		if n := len(r.Grants); n > 0 && len(r.Grants[n-1].Revisions) > 0 {
			revisions := r.Grants[n-1].Revisions
			o = originOf(new(revisions[len(revisions)-1].Claims), r.Run.Follows, true)
		}
	}
}

// captureReader decides which captures one grant sees. It is safe for concurrent use, and remembers its answers, so it
// must not outlast a call.
type captureReader struct {
	policy *capturePolicy
	claims *grant.Claims
	// workspace is where to look for receipts.
	workspace grant.Workspace

	mu   sync.Mutex
	seen map[string]bool
}

func (p *capturePolicy) reader(claims *grant.Claims, w grant.Workspace) *captureReader {
	return &captureReader{policy: p, claims: claims, workspace: w}
}

func (r *captureReader) sees(ctx context.Context, run string) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seen == nil {
		r.seen = map[string]bool{}
		for _, named := range r.claims.NamedCaptures() {
			r.seen[named] = true
		}
	}
	if sees, known := r.seen[run]; known {
		return sees, nil
	}
	// Runs can name each other, so each is looked at once.
	for runs, i := []string{run}, 0; i < len(runs); i++ {
		if r.seen[runs[i]] {
			continue
		}
		o, err := r.policy.origin(ctx, r.workspace, runs[i])
		if err != nil {
			return false, err
		}
		if o.claims == nil {
			o.claims = &grant.Claims{Workspace: r.workspace, Allow: []string{"**"}}
		}
		if !r.claims.ReadsAllOf(o.claims) {
			r.seen[run] = false
			return false, nil
		}
		runs = append(runs, slices.DeleteFunc(slices.Clone(o.earlier), func(e string) bool { return slices.Contains(runs, e) })...)
	}
	r.seen[run] = true
	return true, nil
}

// readingRules returns the grant's rules, with the captures hidden that it may not see. If that cannot be found out, the
// capture is hidden and the call fails.
func (p *capturePolicy) readingRules(ctx context.Context, a *compiledGrant) *grant.Rules {
	reader := p.reader(a.claims, a.claims.Workspace)
	return a.rules.WithCaptures(func(run string) bool {
		sees, err := reader.sees(ctx, run)
		if err != nil {
			failCall(ctx, err)
		}
		return sees
	})
}

// newlyNamed returns the captures that claims name and that old, which may be nil, does not.
func newlyNamed(claims, old *grant.Claims) []string {
	return slices.DeleteFunc(claims.NamedCaptures(), func(run string) bool { return old != nil && slices.Contains(old.NamedCaptures(), run) })
}

// admitNamed refuses a grant that names the capture of one of runs, unless one of the issuers' grants sees that
// capture.
func (p *capturePolicy) admitNamed(ctx context.Context, claims *grant.Claims, runs []string, who string, issuers ...*grant.Claims) error {
	for _, run := range runs {
		var sees bool
		for i := 0; i < len(issuers) && !sees; i++ {
			var err error
			sees, err = p.reader(issuers[i], claims.Workspace).sees(ctx, run)
			if err != nil {
				return err
			}
		}
		if !sees {
			return api.WithHint(api.Errorf(api.CodeDenied, "the capture of run %s may hold files that %s cannot read", run, who),
				"ask someone who can read all that the run could")
		}
	}
	return nil
}

// admitNamedBy is admitNamed for a root grant that the caller mints, or widens from old.
func (p *capturePolicy) admitNamedBy(c *call, claims, old *grant.Claims) error {
	runs := newlyNamed(claims, old)
	if len(runs) == 0 || c.caller.Is(auth.Admin) {
		return nil
	}
	return p.admitNamed(c.ctx, claims, runs, c.caller.Name, c.caller.Readers(claims.Workspace.Bucket)...)
}

// admitFollower refuses a run that replays or resumes old, unless it may see all that a capture of old could contain.
// given names what the run would receive.
func (p *capturePolicy) admitFollower(ctx context.Context, claims *grant.Claims, old *run, given string) error {
	sees, err := p.reader(claims, claims.Workspace).sees(ctx, old.record.ID)
	if err != nil || sees {
		return err
	}
	return api.WithHint(api.Errorf(api.CodeDenied, "%s of run %s may hold files that grant %s cannot read", given, old.record.ID, claims.ShortID()),
		"mint with all that the run could read, or name its capture with --read "+old.claims.CapturePath(old.record.ID))
}
