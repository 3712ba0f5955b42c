package source

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// maxCreated is how many repositories a root grant and its descendants may create.
const maxCreated = 100

func (c *call) address() string { return c.host.base.JoinPath(c.repo).String() }

// onlyNew reports whether only a grant's :create allows the call, for a repository that was not created under that grant.
// Ancestors count too, or a builder could delegate :write on an old repository to itself.
func (c *call) onlyNew() (bool, error) {
	ctx, claims := c.r.Context(), c.run.Claims
	for !c.allowedOnlyByCreate(claims) {
		if len(claims.Chain) == 0 {
			return false, nil
		}
		parent, err := c.broker.Ledger.Grant(ctx, claims.Chain[len(claims.Chain)-1])
		if err != nil {
			return false, err
		}
		claims, err = grant.Parse(parent.Token)
		if err != nil {
			return false, err
		}
	}
	created, err := c.broker.Ledger.Repos.Created(ctx, claims.ID, c.address())
	return !created, err
}

// allowedOnlyByCreate reports whether a grant allows the call by :create and by nothing else.
func (c *call) allowedOnlyByCreate(claims *grant.Claims) bool {
	has := func(access grant.Access) bool {
		return slices.ContainsFunc(claims.Sources, func(s grant.Source) bool {
			_, covered := intersect(s.Repo, c.repo)
			return covered && s.Access == access
		})
	}
	return has(grant.SourceCreate) && !has(grant.SourceWrite) && (c.service == receivePack || !has(grant.SourceRead))
}

// refuseExisting refuses a call that is onlyNew.
func (c *call) refuseExisting() error {
	const cause = "it was not created under the grant, and :create gives nothing on any other repository"
	action, needed := c.service.action(), grant.Source{Repo: c.repo, Access: grant.SourceRead}
	if c.service == receivePack {
		needed.Access = grant.SourceWrite
	}
	flags := "--source " + needed.String()
	return c.refuse(action, cause, flags,
		api.WithHint(api.Errorf(api.CodeDenied, "cannot %s %s: %s", action.Verb(), c.repo, cause),
			"start a new repository by pushing to a free name, or mint with "+flags))
}

// probe returns errAbsent unless the repository exists. It asks upload-pack, because on some hosts receive-pack
// answers for any name, and a push creates the repository.
func (c *call) probe(s service) error {
	login, release, err := c.login(s)
	if err != nil {
		return err
	}
	defer release()
	out := c.request(c.r.Context(), http.MethodGet)
	out.Header.Set("Git-Protocol", "version=2") // which lists no refs
	resp, err := c.host.git(out, login, c.repo, uploadPack)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// isNew reports whether a push must create its repository first. It fails unless the push may go ahead either way.
func (c *call) isNew(onlyNew bool) (bool, error) {
	as := receivePack // the push then reuses this token
	if onlyNew {
		as = uploadPack
	}
	switch err := c.probe(as); {
	case err == nil && onlyNew:
		return false, c.refuseExisting()
	case !errors.Is(err, errAbsent):
		return false, err
	}
	if err := c.check(grant.CreateRepo); err != nil {
		return false, err
	}
	if _, _, ok := split(c.repo); !ok || c.host.Kind == Git {
		return false, api.WithHint(api.Errorf(api.CodeInvalid, "cannot create %s: grantd creates only repositories named ORGANISATION/NAME, on hosts of the kind gitea or github", c.repo),
			"create it on the host, and mint with --source "+c.repo+":write")
	}
	root := append(slices.Clone(c.run.Claims.Chain), c.run.Claims.ID)[0]
	n, err := c.broker.Ledger.Repos.Count(c.r.Context(), root)
	if err == nil && n >= maxCreated {
		err = api.WithHint(api.Errorf(api.CodeInvalid, "cannot create %s: a root grant and its descendants may create %d repositories", c.repo, maxCreated),
			"mint a new grant")
	}
	return true, err
}

// create makes the repository. The host decides a race: the repository counts as the grant's only if the host
// confirms that the name was free.
func (c *call) create() error {
	// A caller that hangs up must not leave a repository of which there is no record.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.r.Context()), apiTimeout)
	defer cancel()
	org, name, _ := split(c.repo)
	if err := c.host.identity.create(ctx, org, name); err != nil {
		return err
	}
	return c.broker.Ledger.Repos.Add(ctx, c.run.ID, c.address(), receipt.Event{Kind: receipt.Created, Action: grant.CreateRepo, Target: c.repo})
}
