// Package repo does the work of --repo and of `runs pull`: it joins a git checkout on this machine to forks of its copy in
// a workspace.
package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/scope"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

// copies is the bucket of the built-in store, or the directory of a workspace, that holds the copies of checkouts.
const copies = "checkouts"

// Flag gives cmd the flag --repo.
func Flag(cmd *cobra.Command) *string {
	dir := new(string)
	cmd.Flags().Func("repo", "work in a fork of the git checkout `DIR`, whose copy is kept below --workspace", func(text string) error {
		*dir = text
		if text == "" {
			return ui.ErrEmptyFlag
		}
		return nil
	})
	return dir
}

// Repo is a checkout as one command uses it.
type Repo struct {
	app      *app.App
	cmd      *cobra.Command
	client   *api.Client
	checkout *checkout.Checkout
}

// Open returns the checkout that dir is in.
func Open(a *app.App, cmd *cobra.Command, dir string) (*Repo, error) {
	c, err := checkout.Open(cmd.Context(), dir)
	if err != nil {
		return nil, err
	}
	client, err := a.Client()
	return &Repo{app: a, cmd: cmd, client: client, checkout: c}, err
}

// OpenTop is Open for the value of --repo. A directory further down would give a sandbox more than was named.
func OpenTop(a *app.App, cmd *cobra.Command, dir string) (*Repo, error) {
	r, err := Open(a, cmd, dir)
	if err != nil {
		return nil, err
	}
	named, namedErr := os.Stat(dir)
	top, topErr := os.Stat(r.checkout.Root())
	if err := errors.Join(namedErr, topErr); err != nil {
		return nil, err
	}
	if !os.SameFile(named, top) {
		return nil, api.WithHint(fmt.Errorf("%s is not the top of its git checkout", dir),
			"give "+report.Command([]string{"--repo", r.checkout.Root()})+", and name a part of it with --read or --write")
	}
	return r, nil
}

// job returns the means to work on a copy under a grant in the caller's name.
func (r *Repo) job(w grant.Workspace) *app.Job {
	return &app.Job{App: r.app, Cmd: r.cmd, Flags: &app.GrantFlags{Workspace: w.String(), Implied: true}}
}

// withGit names .git, which a policy that denies files would otherwise hide.
func withGit(s grant.Scope) grant.Scope {
	s.Read = append(s.Read, gitDir)
	return s
}

// Mint brings the checkout's copy up to date, and returns a grant for a fork of it. The copy is kept below the workspace
// that url names, or if that is empty in the built-in store. Mint sets the request's workspace itself.
func (r *Repo) Mint(url string, req api.MintRequest) (api.Minted, error) {
	ctx, stop := ui.Interruptible(r.cmd)
	defer stop()
	typed := req.Scope
	var view string
	var err error
	req.Scope, view, err = scope.WithGit(req.Scope)
	if err != nil {
		return api.Minted{}, err
	}
	req.Workspace, err = r.place(ctx, url, view)
	if err != nil {
		return api.Minted{}, err
	}
	shown, err := r.view(ctx, req)
	if err != nil {
		return api.Minted{}, err
	}
	// The lock lasts until the fork is made, so that it has this copy and no part of a later one.
	unlock, err := r.checkout.Lock(ctx)
	if err != nil {
		return api.Minted{}, err
	}
	defer unlock()
	var prepared *checkout.Copy
	err = r.job(req.Workspace).Do(withGit(app.WriteScope()), func(ctx context.Context, s *transfer.Session) (err error) {
		if err := r.checkFork(ctx, s, typed.Fork); err != nil {
			return err
		}
		prepared, err = r.update(ctx, s, shown)
		return err
	})
	if err != nil {
		return api.Minted{}, err
	}
	req.Scope, err = r.withIgnored(req.Scope, prepared.Files)
	if err != nil {
		return api.Minted{}, err
	}
	req.Scope.Fork = cmp.Or(req.Scope.Fork, "git-"+api.NewID()[:12])
	minted, err := r.client.Mint(ctx, req)
	if err != nil {
		return api.Minted{}, err
	}
	claims, err := grant.Parse(minted.Token)
	if err != nil {
		return api.Minted{}, err
	}
	// grantd cannot know that this history is clean.
	minted.Notes = slices.DeleteFunc(minted.Notes, func(note string) bool { return strings.HasPrefix(note, "any history") })
	minted.Notes = append(surprises(typed, prepared), minted.Notes...)
	return minted, r.checkout.Remember(origin(claims), prepared.Base)
}

// checkFork refuses the name of a fork that exists and whose beginning is not on record.
func (r *Repo) checkFork(ctx context.Context, s *transfer.Session, name string) error {
	if name == "" {
		return nil
	}
	forks, err := transfer.Call(ctx, s, func(ctx context.Context, run *api.RunClient) ([]api.Fork, error) { return run.Forks(ctx) })
	i := slices.IndexFunc(forks, func(f api.Fork) bool { return f.Name == name })
	if i < 0 || forks[i].Parent != "" {
		return err
	}
	if _, found, err := r.checkout.Recall(forks[i].ID); found || err != nil {
		return err
	}
	return api.WithHint(fmt.Errorf("fork %s exists, and this repository has no record of the commit that it began with", name), "choose another name")
}

// surprises returns notes on where the copy has more or less than the user may expect.
func surprises(typed grant.Scope, c *checkout.Copy) (notes []string) {
	if len(typed.Read)+len(typed.Write) == 0 {
		notes = append(notes, "the grant reads none of the checkout; add --read / or --write / for all of it")
	}
	for _, pattern := range typed.Deny {
		if denied, err := grant.NewMatcher("--deny", []string{pattern}); err == nil && !slices.ContainsFunc(c.Hidden, denied.Match) {
			notes = append(notes, report.Command([]string{"--deny", pattern})+" matches no file in the checkout, unless git ignores it")
		}
	}
	if len(c.Nested) > 0 {
		notes = append(notes, "not copied, as they are other repositories: "+report.Sample(c.Nested))
	}
	return notes
}

// origin returns the id of the fork that was made of the copy itself, or "" if the grant is in no fork.
func origin(c *grant.Claims) string {
	if len(c.ForkIDs) == 0 {
		return ""
	}
	return c.ForkIDs[0]
}

// place returns the workspace of the copy that has a view.
func (r *Repo) place(ctx context.Context, url, view string) (grant.Workspace, error) {
	name := r.checkout.CopyName(view)
	if url != "" {
		w, err := grant.ParseWorkspace(url)
		w.Prefix = path.Join(w.Prefix, copies, name)
		return w, err
	}
	diagnosis, err := r.client.Diagnose(ctx, api.DiagnoseRequest{})
	if err == nil && !diagnosis.Builtin {
		err = api.WithHint(errors.New("there is no place for the checkout's copy: only the built-in store has a default one"),
			"add --workspace s3://BUCKET/PREFIX, and the copy is kept below that")
	}
	return grant.Workspace{Bucket: copies, Prefix: name}, err
}

// view returns what the grant will show. The policy may hide more than the scope does, so it mints one to find out.
func (r *Repo) view(ctx context.Context, req api.MintRequest) (checkout.View, error) {
	req.Scope.Fork = ""
	minted, err := r.client.Mint(ctx, req)
	if err != nil {
		return checkout.View{}, err
	}
	claims, err := grant.Parse(minted.Token)
	if err != nil {
		return checkout.View{}, err
	}
	app.Release(ctx, r.client, claims.ID)
	rules, err := claims.Rules()
	if err != nil {
		return checkout.View{}, err
	}
	if d := rules.Check(grant.Read, ".git/HEAD", false); !d.Allowed {
		return checkout.View{}, api.WithHint(fmt.Errorf("git could not work, because the grant would hide .git: %s", d.Rule),
			"the copy's .git has no hidden file, so it needs no --deny; a policy that denies files must list "+
				claims.Workspace.String()+"/.git, or a pattern that ends in /.git, under read")
	}
	return checkout.View{Key: scope.View(claims), Shows: func(name string) bool {
		return rules.Check(grant.Read, name, false).Allowed && claims.Workspace.CheckPath(name) == nil
	}}, nil
}

// withIgnored makes scratch of what the copy's .gitignore files name.
func (r *Repo) withIgnored(s grant.Scope, files checkout.Files) (grant.Scope, error) {
	ignores := map[string]string{}
	var names []string
	for name, info := range files {
		names = append(names, name)
		if path.Base(name) == ".gitignore" && info.Mode().IsRegular() {
			text, err := os.ReadFile(filepath.Join(r.checkout.Root(), name))
			if err != nil {
				return s, err
			}
			ignores[name] = string(text)
		}
	}
	return scope.WithIgnored(s, ignores, names), nil
}
