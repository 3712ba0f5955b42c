package checkout

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/history"
)

const (
	// maxPacks is how many packs a copy gathers before the small ones are joined.
	maxPacks = 16
	// recentCommits are kept out of the first pack, so that an amend, a rebase or another branch seldom replaces it.
	recentCommits = "100"
)

// gitDir writes the .git of a copy. No file of the user's git directory goes into it as it is.
type gitDir struct {
	checkout *Checkout
	store    git.Repo
	path     string
}

// pack has the objects in the history of Tip that earlier packs lack.
type pack struct {
	Tip  string `json:"tip"`
	Name string `json:"name"`
}

// pack makes the directory hold the history of tip and no other object. It keeps as many of packs as it can.
func (d gitDir) pack(ctx context.Context, packs []pack, tip string) ([]pack, error) {
	dir := filepath.Join(d.path, "objects", "pack")
	if err := d.store.Owner.MkdirAll(dir); err != nil {
		return nil, err
	}
	// An interrupted call may have removed a pack, and the user's gc a commit that was amended.
	if i := slices.IndexFunc(packs, func(p pack) bool {
		_, err := os.Stat(filepath.Join(dir, p.Name+".idx"))
		return err != nil
	}); i >= 0 {
		packs = packs[:i]
	}
	for len(packs) > maxPacks || len(packs) > 0 && !d.isAncestor(ctx, packs[len(packs)-1].Tip, tip) {
		if len(packs) > maxPacks {
			packs = packs[:2]
		}
		packs = packs[:len(packs)-1]
	}
	tips := []string{tip}
	if len(packs) == 0 {
		if older, err := d.store.Text(ctx, "rev-parse", "--quiet", "--verify", tip+"~"+recentCommits); err == nil {
			tips = []string{older, tip}
		}
	}
	for _, next := range tips {
		revisions := next + "\n"
		if len(packs) > 0 {
			last := packs[len(packs)-1].Tip
			if last == next {
				continue
			}
			revisions += "^" + last + "\n"
		}
		hash, err := d.store.Filter(ctx, revisions, "pack-objects", "--quiet", "--revs", "--delta-base-offset", filepath.Join(dir, "pack"))
		if err != nil {
			return nil, err
		}
		packs = append(packs, pack{Tip: next, Name: "pack-" + hash})
	}
	return packs, removeOtherPacks(dir, packs)
}

func (d gitDir) isAncestor(ctx context.Context, commit, of string) bool {
	return commit == of || d.store.Run(ctx, nil, nil, "merge-base", "--is-ancestor", commit, of) == nil
}

func removeOtherPacks(dir string, packs []pack) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, f := range files {
		if slices.ContainsFunc(packs, func(p pack) bool { return f.Name() == p.Name+".pack" || f.Name() == p.Name+".idx" }) {
			continue
		}
		if err := os.Remove(filepath.Join(dir, f.Name())); err != nil {
			return err
		}
	}
	return nil
}

// describe writes the refs and the configuration.
func (d gitDir) describe(ctx context.Context, b Base, filter *history.Filter, shallow bool) (err error) {
	files := map[string]string{"HEAD": b.HeadFile()}
	files["packed-refs"], err = d.refs(ctx, b.Head, filter)
	if err != nil {
		return err
	}
	files["config"], err = d.config(ctx)
	if err != nil {
		return err
	}
	if shallow {
		roots, err := d.store.Text(ctx, "rev-list", "--max-parents=0", b.Filtered)
		if err != nil {
			return err
		}
		files["shallow"] = roots + "\n"
	}
	for name, content := range files {
		if err := d.store.Owner.Replace(filepath.Join(d.path, name), content); err != nil {
			return err
		}
	}
	return d.store.Owner.MkdirAll(filepath.Join(d.path, "refs"))
}

// refs returns the branches and tags that lie in the history of head. A tag loses its annotation.
func (d gitDir) refs(ctx context.Context, head string, filter *history.Filter) (string, error) {
	list, err := d.checkout.Git.Text(ctx, "for-each-ref", "--merged="+head,
		"--format=%(refname) %(objecttype) %(objectname) %(*objecttype) %(*objectname)", "refs/heads", "refs/remotes", "refs/tags")
	var refs strings.Builder
	for line := range strings.Lines(list) {
		words := strings.FieldsFunc(line, func(c rune) bool { return c == ' ' || c == '\n' })
		if n := len(words); words[n-2] == "commit" {
			fmt.Fprintln(&refs, filter.Of(words[n-1]), words[0])
		}
	}
	return refs.String(), err
}

// inherited are the user's settings that a copy has too. None of them names a program or a host.
var inherited = []string{"user.name", "user.email", "core.autocrlf", "core.eol", "core.fileMode", "core.symlinks"}

func (d gitDir) config(ctx context.Context) (string, error) {
	settings := map[string]string{
		"user.name": "grantfs", "user.email": "grantfs@localhost",
		// The index was made on the host, where files have other owners.
		"core.checkStat": "minimal", "core.trustCtime": "false",
		// After a gc, the fork would hold all of history again.
		"gc.auto": "0", "maintenance.auto": "false",
	}
	if format := d.checkout.Format; format != "sha1" {
		settings["core.repositoryFormatVersion"], settings["extensions.objectFormat"] = "1", format
	}
	for _, key := range inherited {
		value, err := d.checkout.Git.Setting(ctx, key)
		if err != nil {
			return "", err
		}
		if value != "" {
			settings[key] = value
		}
	}
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		text.WriteString(git.ConfigEntry(key, settings[key]))
	}
	return text.String(), nil
}
