package pull

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
	"github.com/grantfs/grantfs/grantd/api"
)

const branchPrefix = "refs/heads/"

// CheckBranch refuses a name that git does not allow for a branch.
func CheckBranch(ctx context.Context, c *checkout.Checkout, name string) error {
	_, err := c.Git.Text(ctx, "check-ref-format", branchPrefix+name)
	if git.SaidNo(err) || name == "HEAD" || strings.HasPrefix(name, "-") {
		return api.WithHint(fmt.Errorf("%q cannot be the name of a branch", name), "`git help check-ref-format` has the rules")
	}
	return err
}

// install copies the objects that revisions select to the user's repository, and creates the branches together.
func install(ctx context.Context, req Request, from git.Repo, revisions []string, branches []Branch) error {
	user := req.Checkout.Git
	var updates strings.Builder
	for _, b := range branches {
		current, err := user.Text(ctx, "rev-parse", "--quiet", "--verify", branchPrefix+b.Name)
		switch {
		case git.SaidNo(err):
			fmt.Fprintln(&updates, "create", branchPrefix+b.Name, b.Commit)
		case err != nil:
			return err
		case current != b.Commit:
			return api.WithHint(fmt.Errorf("the branch %s exists, with other commits", b.Name), "give another name with --branch")
		}
	}
	if updates.Len() == 0 {
		return nil
	}
	pack, err := os.Create(filepath.Join(from.Dir, "result.pack"))
	if err != nil {
		return err
	}
	defer pack.Close()
	if err := from.Run(ctx, strings.NewReader(strings.Join(revisions, "\n")+"\n"), pack, "pack-objects", "--quiet", "--revs", "--stdout"); err != nil {
		return err
	}
	// The strict pass comes first and elsewhere, so that a pack which fails it leaves nothing in the user's repository.
	if err := from.Run(ctx, io.NewSectionReader(pack, 0, api.MaxFileSize), nil, "index-pack", "--stdin", "--strict"); err != nil {
		return fmt.Errorf("git finds the commits malformed or unsafe: %w", err)
	}
	if err := user.Run(ctx, io.NewSectionReader(pack, 0, api.MaxFileSize), nil, "index-pack", "--stdin"); err != nil {
		return err
	}
	if _, err := user.Filter(ctx, updates.String(), "update-ref", "-m", "grantfs: pull run "+req.Run.ID, "--stdin"); err != nil {
		return api.WithHint(err, "give another name with --branch")
	}
	return nil
}
