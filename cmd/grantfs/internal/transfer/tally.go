package transfer

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Options are the choices of an import or an export.
type Options struct {
	// Prefix is the directory of the workspace that the local directory stands for.
	Prefix string
	// Exclude, if not nil, says which paths to pass over, with all that is below them. They are relative to Prefix.
	Exclude func(path string) bool
	// Trust, if not nil, says which paths an export writes although a tool could run them. They are relative to Prefix.
	Trust func(path string) bool
	// Force copies also what looks unchanged.
	Force bool
	// Overwrite settles conflicts for the source.
	Overwrite bool
	// IncludeIgnored has an import copy also what git ignores.
	IncludeIgnored bool
	// Baselines is the directory in which transfers remember what they saw. Without one, each is a first transfer: it
	// deletes no file, and every file that differs is a conflict.
	Baselines string
	// ViewInFork is set if the run that the session views worked in a fork, which the workspace's baseline is not for.
	ViewInFork bool
	Progress   Progress
}

func (o Options) excludes(path string) bool { return o.Exclude != nil && o.Exclude(path) }

// Tally is what an import or an export did. Links count as files.
type Tally struct {
	Run       string `json:"run"`
	Files     int    `json:"files"`
	Bytes     int64  `json:"bytes"`
	Unchanged int    `json:"unchanged"`
	// Held counts the files, among Files and Deleted, that wait for apply or discard.
	Held    int        `json:"held"`
	Omitted []Omission `json:"omitted,omitempty"`
	// Deleted names the files that the source had deleted, and Kept what only the destination has changed.
	Deleted []string `json:"deleted,omitempty"`
	Kept    []string `json:"kept,omitempty"`
	// Conflicts are why nothing was copied.
	Conflicts []Conflict `json:"conflicts,omitempty"`
	Notes     []string   `json:"notes,omitempty"`
}

// ErrConflict marks a transfer that changed nothing, because it would have lost something at the destination.
var ErrConflict = errors.New("nothing was copied")

// Conflict is a path at which a transfer would have lost something.
type Conflict struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
	// Repository is set if the path is a git directory.
	Repository bool `json:"repository,omitempty"`
}

// sort puts the tally's lists in the order of their paths.
func (t *Tally) sort() {
	slices.SortStableFunc(t.Omitted, func(a, b Omission) int { return strings.Compare(a.Path, b.Path) })
	slices.Sort(t.Deleted)
}

// Omission is something that was not copied, though nobody excluded it.
type Omission struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
	// Hint is the flag that would allow it, of a grant or of the transfer.
	Hint string `json:"hint,omitempty"`
	// Expected is set for what has no place on the other side, such as a socket. The copy is complete without it.
	Expected bool `json:"expected,omitempty"`
	// refused is the action that the grant does not allow, if that is the reason.
	refused grant.Action
}

// Missing counts the omissions that leave the copy incomplete.
func (t Tally) Missing() int {
	n := 0
	for _, o := range t.Omitted {
		if !o.Expected {
			n++
		}
	}
	return n
}

// failed is the omission of a path because of err.
func failed(path string, err error) Omission {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	} else if e, ok := errors.AsType[*os.LinkError](err); ok {
		err = e.Err
	} else if e, ok := errors.AsType[*api.Error](err); ok {
		err = errors.New(e.Message)
	}
	return Omission{Path: path, Reason: err.Error()}
}

// record puts omissions in the run's log. grantd cannot know of them, as they were never sent to it.
func (s *Session) record(ctx context.Context, omitted ...Omission) error {
	events := make([]receipt.Event, len(omitted))
	for i, o := range omitted {
		events[i] = receipt.Event{Kind: receipt.Skipped, Action: o.refused, Path: o.Path, Reason: o.Reason, Hint: o.Hint}
		if o.refused != "" {
			events[i].Kind = receipt.Refused
		}
	}
	return s.Record(ctx, events...)
}

// refusal returns the omission that the grant's decision d amounts to.
func refusal(a grant.Action, path string, d grant.Decision) Omission {
	return Omission{Path: path, Reason: d.Rule.String(), Hint: d.Hint(a, path), refused: a}
}

// permit returns, and records, the grant's refusal of an action. It saves sending what grantd would refuse.
func (s *Session) permit(ctx context.Context, a grant.Action, path string) error {
	if err := s.claims.Workspace.CheckPath(path); err != nil {
		return invalid("%v", err)
	}
	d := s.rules.Check(a, path, false)
	if d.Allowed {
		return nil
	}
	message, hint := s.claims.Refusal(a, path, d)
	return errors.Join(&api.Error{Code: api.CodeDenied, Message: message, Hint: hint}, s.record(ctx, refusal(a, path, d)))
}
