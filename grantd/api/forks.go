package api

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Fork describes a fork.
type Fork struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	// Parent names the fork that it was made from, if there is one that the caller may see.
	Parent string `json:"parent,omitempty"`
	// User and Agent are those of the grant that made it.
	User    string    `json:"user"`
	Agent   string    `json:"agent"`
	Created time.Time `json:"created"`
	// Unmerged counts the changes that have not been merged, at paths that the caller may read.
	Unmerged int `json:"unmerged"`
}

// Forks lists, oldest first, the workspace's forks that this run may see.
func (r *RunClient) Forks(ctx context.Context) ([]Fork, error) {
	return call[[]Fork](ctx, r.c, r.path("forks"), struct{}{})
}

// ForkSelection names a fork, and files or directories; none means all.
type ForkSelection struct {
	Fork  string   `json:"fork"`
	Paths []string `json:"paths,omitempty"`
}

// ForkChanges lists, in order of path, the changes that merging a fork would bring, each against its own base. This run
// can read both sides of each. If it is in that fork itself, they are the changes that the fork's parent lacks.
func (r *RunClient) ForkChanges(ctx context.Context, req ForkSelection) ([]Effect, error) {
	return call[[]Effect](ctx, r.c, r.path("forks/changes"), req)
}

// MergeRequest asks to merge forks, in order, into the run's own fork or else its workspace.
type MergeRequest struct {
	Forks []string `json:"forks"`
	// Ours and Theirs name files and directories where a conflict ends in the target's version, or in the fork's. ""
	// names all.
	Ours   []string `json:"ours,omitempty"`
	Theirs []string `json:"theirs,omitempty"`
	// Without names files and directories whose changes are dropped. They count as merged, so no later merge brings them.
	Without []string `json:"without,omitempty"`
	// Markers merges in spite of conflicts, and marks those in text as git does. The target must be a fork.
	Markers bool `json:"markers,omitempty"`
}

// Merged is the result of a merge.
type Merged struct {
	// Done is false if conflicts have kept the merge from changing anything.
	Done      bool           `json:"done"`
	Changes   []MergedChange `json:"changes,omitempty"`
	Branches  []Branch       `json:"branches,omitempty"`
	Conflicts []Conflict     `json:"conflicts,omitempty"`
}

// MergeHow says what a merge did to a path.
type MergeHow string

// The ways in which a merge changes a path.
const (
	MergeTaken    MergeHow = "taken"    // it has one side's content
	MergeCombined MergeHow = "combined" // it has lines of several
	MergeDeleted  MergeHow = "deleted"
)

// MergedChange is a file, link or empty directory that a merge changed.
type MergedChange struct {
	Path string   `json:"path"`
	Dir  bool     `json:"dir,omitempty"`
	How  MergeHow `json:"how"`
}

// Branch is a git branch or tag by which a fork's commits have arrived.
type Branch struct {
	GitDir string `json:"git_dir"`
	Name   string `json:"name"`
	Commit string `json:"commit"`
	Tag    bool   `json:"tag,omitempty"`
}

// Conflict is a path that cannot be merged.
type Conflict struct {
	Path string `json:"path"`
	// From names the fork or run whose change it is, if it is one's alone.
	From   string  `json:"from,omitempty"`
	Reason string  `json:"reason"`
	Lines  []Lines `json:"lines,omitempty"`
}

// Lines is a range of lines in the target's file, counted from 1, with the earlier forks of the merge in it.
type Lines struct {
	First int `json:"first"`
	Last  int `json:"last"`
}

// Detail says why the path cannot be merged, and at which lines.
func (c Conflict) Detail() string {
	const maxShown = 10
	var ranges []string
	for _, l := range c.Lines[:min(len(c.Lines), maxShown)] {
		if l.First == l.Last {
			ranges = append(ranges, strconv.Itoa(l.First))
		} else {
			ranges = append(ranges, fmt.Sprintf("%d-%d", l.First, l.Last))
		}
	}
	if more := len(c.Lines) - maxShown; more > 0 {
		ranges = append(ranges, fmt.Sprintf("and %d more", more))
	}
	if len(ranges) == 0 {
		return c.Reason
	}
	return c.Reason + ": " + strings.Join(ranges, ", ")
}

// Merge merges forks as one cut of this run. Conflicts are a result, not an error.
func (r *RunClient) Merge(ctx context.Context, req MergeRequest) (Merged, error) {
	return call[Merged](ctx, r.c, r.path("forks/merge"), req)
}

// RemoveForkRequest names a fork to remove.
type RemoveForkRequest struct {
	Fork string `json:"fork"`
	// Force removes it even if it has changes that are not merged.
	Force bool `json:"force,omitempty"`
}

// RemoveFork removes a fork and its content for good. It takes the rights that merging it would.
func (r *RunClient) RemoveFork(ctx context.Context, req RemoveForkRequest) error {
	_, err := call[struct{}](ctx, r.c, r.path("forks/remove"), req)
	return err
}
