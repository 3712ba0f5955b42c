package pull

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
	"github.com/grantfs/grantfs/grantd/api"
)

// trailer is the key under which a commit's message names its run.
const trailer = "Grantfs-Run"

// rebuild makes each new commit again on the real base, so that it has the hidden files too, and adds one for rest.
func rebuild(ctx context.Context, repo git.Repo, req Request, w *work, rest *leftovers) ([]Branch, error) {
	rebuilt := map[string]string{req.Base.Filtered: req.Base.Head}
	revisions := []string{"^" + req.Base.Filtered, w.head}
	for _, b := range w.others {
		revisions = append(revisions, b.Commit)
	}
	var last string
	ids, err := repo.Import(ctx, func(out *git.Importer) error {
		err := repo.Export(ctx, revisions, func(c git.Commit) (err error) {
			for i, parent := range c.Parents {
				c.Parents[i] = rebuilt[parent]
			}
			c.Message = withTrailer(c.Message, req.Run.ID)
			rebuilt[c.ID], err = out.Commit(c)
			return err
		})
		if err != nil {
			return err
		}
		c := finalCommit(req.Run, rebuilt[w.head])
		c.Changes, err = rest.write(ctx, out)
		if err != nil {
			return err
		}
		last, err = out.Commit(c)
		return err
	})
	if err != nil {
		return nil, err
	}
	main := Branch{Name: req.Branch, Commit: ids.Of(rebuilt[w.head]), Commits: len(w.history(w.head))}
	if err := repo.Run(ctx, nil, nil, "diff-tree", "--quiet", main.Commit, ids.Of(last)); git.SaidNo(err) {
		main.Commit, main.Commits = ids.Of(last), main.Commits+1
	} else if err != nil {
		return nil, err
	}
	branches := []Branch{}
	if main.Commits > 0 {
		branches = append(branches, main)
	}
	for _, b := range w.others {
		branches = append(branches, Branch{Name: req.Branch + "-" + b.Name, Commit: ids.Of(rebuilt[b.Commit]), Commits: len(w.history(b.Commit))})
	}
	return branches, nil
}

// finalCommit has the time of the run's end, so that a second pull makes the same commit.
func finalCommit(run api.Run, parent string) git.Commit {
	when := run.Ended
	if when.IsZero() {
		when = time.Now()
	}
	who := fmt.Sprintf("%s <grantfs@localhost> %d +0000", strings.NewReplacer("<", "", ">", "", "\n", "").Replace(run.Agent), when.Unix())
	message := fmt.Sprintf("Add what run %.8s left uncommitted", run.ID)
	return git.Commit{Parents: []string{parent}, Author: who, Committer: who, Message: withTrailer(message, run.ID)}
}

var (
	ownTrailer   = regexp.MustCompile(`(?im)^` + trailer + `[ \t]*:.*\n?`)
	endsTrailers = regexp.MustCompile(`\n(\n[\w-]+: .*)+$`)
)

// withTrailer names the run in a message, in place of any run that the sandbox named there.
func withTrailer(message, run string) string {
	message = strings.TrimRight(ownTrailer.ReplaceAllString(message, ""), " \t\n")
	if message == "" {
		message = "No message"
	}
	if !endsTrailers.MatchString(message) {
		message += "\n"
	}
	return fmt.Sprintf("%s\n%s: %s\n", message, trailer, run)
}
