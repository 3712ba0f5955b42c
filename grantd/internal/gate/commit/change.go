package commit

import (
	"fmt"
	"iter"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// change is a change that has been admitted. From then on only its outcome changes, by one goroutine at a time.
type change struct {
	Change
	key string
	// outsideGrant marks a captured file that has no place in the capture directory, and can only be held.
	outsideGrant bool
	// early marks a removal that makes way for a creation: of a file for a directory, or of a directory for a file.
	early bool
	outcome
}

// outcome is what has become of a change so far.
type outcome struct {
	result api.Result
	// publishedAt is set if this very attempt published the change.
	publishedAt time.Time
	// heldContent is set once the content of a put that is to be held is in the bucket.
	heldContent objects.Written
	// forked means that the change went into a fork.
	forked bool
	// recorded means that the ledger has the result.
	recorded bool
	// conflict is why the change's own condition failed. refusal is why the store would not carry it out, in this attempt
	// or an earlier one.
	conflict, refusal string
	// uncertain is the failure of a request that may have carried the change out all the same. sentSHA256 is the digest
	// of that request's bytes, if it is known.
	uncertain  error
	sentSHA256 string
}

func resultsOf(outcomes []outcome) []api.Result {
	results := make([]api.Result, len(outcomes))
	for i, o := range outcomes {
		results[i] = o.result
	}
	return results
}

// undecided reports whether the change is neither published nor held yet.
func (o *outcome) undecided() bool { return o.result.Outcome == "" }

// toPublish reports whether the change is still to be published, unless the whole cut is held.
func (c *change) toPublish() bool { return c.undecided() && c.Hold == "" }

// needsContent reports whether the change is a put that is still to be published or held.
func (c *change) needsContent() bool { return c.Op == api.OpPut && c.undecided() }

func (c *change) slot() ledger.Slot { return ledger.SlotOf(c.Op, c.Path) }
func (c *change) isDir() bool       { return c.slot().Dir }
func (c *change) isRemoval() bool   { return c.Op == api.OpDelete || c.Op == api.OpRmdir }
func (c *change) isCapture() bool   { return c.CaptureDir != "" }

// creates reports whether the change gives the bucket a key that the run has not seen there.
func (c *change) creates() bool {
	return c.Op == api.OpPut && c.Base == "" || c.Op == api.OpMkdir && c.Empty
}

// inheritsHeader reports whether the change needs the header of the object that it replaces.
func (c *change) inheritsHeader() bool {
	return c.Op == api.OpPut && c.Base != "" && c.Restores.Key == ""
}

// altersObject reports whether the change touches an object, and not only what the index says of a directory.
func (c *change) altersObject() bool { return c.Op != api.OpMkdir || c.Empty }

// withdraws reports whether the change deletes a file that the run never published, which leaves the workspace as it is.
func (c *change) withdraws() bool { return c.Op == api.OpDelete && c.Base == "" }

// dirs yields the paths that must be directories, before a removal or after a creation.
func (c *change) dirs() iter.Seq[string] {
	if c.isDir() {
		return paths.Ancestors(c.Path + "/")
	}
	return paths.Ancestors(c.Path)
}

func (c *change) inlineSize() (size int64) {
	for _, p := range c.Content {
		if p.Inline() {
			size += p.Size
		}
	}
	return size
}

// sources returns the versions that the change takes bytes from, each once.
func (c *change) sources() []api.Source {
	var sources []api.Source
	seen := map[api.Source]bool{}
	for _, p := range c.Content {
		if src := sourceOf(p); p.From != nil && !seen[src] {
			seen[src] = true
			sources = append(sources, src)
		}
	}
	return sources
}

func sourceOf(p api.Piece) api.Source {
	if p.From == nil {
		return api.Source{}
	}
	return api.Source{Path: p.From.Path, Version: p.From.Version}
}

// failure returns the error that says why the change cannot be made.
func (c *change) failure(code api.Code, cause, hint string) error {
	verb := "write"
	if c.isRemoval() {
		verb = "delete"
	}
	return &api.Error{Code: code, Message: fmt.Sprintf("cannot %s %q: %s", verb, c.Path, cause), Hint: hint}
}

// where returns the items for which f is true, in order.
func where[T any](items []T, f func(T) bool) []T {
	var chosen []T
	for _, item := range items {
		if f(item) {
			chosen = append(chosen, item)
		}
	}
	return chosen
}
