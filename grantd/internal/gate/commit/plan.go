package commit

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// step is a change with all that writing and recording it takes. Each of its parts is the result of one phase.
type step struct {
	*finding
	data
	// kept is the copy of found in history, if there is one.
	kept *history.Kept
	// before describes what the step replaces or removes.
	before previous
	properties
}

// data is the bytes of a put.
type data struct {
	content objects.Content
	// sha256, if set, is the digest that the sender gave for content.
	sha256 string
	// origin is what is known of the stored version that is the whole content, if there is one.
	origin index.Record
	// incomplete means that zeros stand in for some of the bytes, so that the step can only be held.
	incomplete bool
}

// planner does all that must precede the first write to the workspace, as much of it at once as it can.
type planner struct{ *attempt }

func (p planner) plan(ctx context.Context) ([]*step, error) {
	var steps []*step
	var keptAhead map[*change]*history.Kept
	first, inner := errgroup.WithContext(ctx)
	if p.toBucket() {
		first.Go(func() error { return p.index.begin(ctx) }) // not under inner: an intent that was broken off could not be dropped
		if slices.ContainsFunc(p.changes, func(ch *change) bool { return ch.Op != api.OpPut }) {
			go func() { _, _ = p.index.snapshot() }() // whoever needs the index gets the error
		}
	}
	first.Go(func() error {
		awaitCopies, err := p.keepAhead(inner)
		if err != nil {
			return err
		}
		steps, err = p.inspectAndLocate(inner)
		keptAhead = awaitCopies(steps)
		return err
	})
	if err := first.Wait(); err != nil {
		return nil, err
	}
	fault.Point("commit-checked")

	if err := p.describeAndKeep(ctx, steps, keptAhead); err != nil {
		return nil, err
	}
	fault.Point("commit-history-kept")

	inherited, err := p.inheritProperties(ctx, steps)
	if err != nil {
		return nil, err
	}
	for s, properties := range inherited {
		s.properties = properties
	}
	if err := p.finishContent(ctx, steps); err != nil {
		return nil, err
	}
	if err := p.index.addEarlier(ctx, steps, p.resent); err != nil {
		return nil, err
	}
	return steps, nil
}

// inspectAndLocate checks the cut's conditions, and returns steps that have their findings and their data.
func (p planner) inspectAndLocate(ctx context.Context) ([]*step, error) {
	in := inspector{p.cut, p.Committer, p.transfer}
	found, err := in.inspect(ctx)
	if err != nil {
		return nil, err
	}
	p.resent, p.bareMarkers = p.resent || found.resent, found.bareMarkers
	p.index.complete.Store(!p.resent)
	if err := in.check(ctx, found); err != nil {
		return nil, err
	}
	var sources []api.Source
	for _, ch := range where(p.changes, (*change).needsContent) {
		sources = append(sources, ch.sources()...)
	}
	stored, err := p.History.Locate(ctx, p.ws, p.Holder, sources, found.liveFiles())
	if err != nil {
		return nil, err
	}
	steps := make([]*step, len(found.findings))
	for i, f := range found.findings {
		steps[i] = &step{finding: f, data: data{origin: index.Record{SHA256: f.StoredSHA256}}}
		if !f.needsContent() {
			continue
		}
		steps[i].data, err = f.assemble(stored)
		if err == nil && steps[i].incomplete && f.toPublish() {
			err = p.conflict(f.change, reasonIncomplete)
		}
		if err != nil {
			return nil, err
		}
	}
	return steps, nil
}

// assemble returns a put's data. stored has the versions that still exist; the bytes of others become zeros, or at the end
// of the file nothing.
func (c *change) assemble(stored map[api.Source]objects.Content) (data, error) {
	d := data{sha256: c.SHA256, origin: index.Record{SHA256: c.StoredSHA256}, incomplete: c.Incomplete}
	if c.Target != "" {
		d.content = objects.Content{{Size: int64(len(c.Target)), Text: c.Target}}
		return d, nil
	}
	kept := 0
	for _, p := range c.Content {
		next := objects.Content{{Size: p.Size, Inline: p.Inline()}}
		whole, found := stored[sourceOf(p)]
		if found {
			if p.From.Offset > whole.Size()-p.Size {
				return d, c.failure(api.CodeInvalid, fmt.Sprintf("it takes bytes from past the end of %q, which has %d", p.From.Path, whole.Size()), "")
			}
			next = whole.Slice(p.From.Offset, p.Size)
		}
		if p.Size == 0 {
			continue
		}
		for _, span := range next {
			d.content = d.content.Append(span)
		}
		if p.From != nil && !found {
			d.incomplete = true
		} else {
			kept = len(d.content)
		}
	}
	if d.incomplete {
		d.content = d.content[:kept]
		d.sha256 = ""
	}
	return d, nil
}

// describeAndKeep asks the index and fills history at the same time, and then gives the steps the results.
func (p planner) describeAndKeep(ctx context.Context, steps []*step, keptAhead map[*change]*history.Kept) error {
	var origins map[*step]index.Record
	var replaced, unrecorded map[*step]previous
	var kept map[*change]*history.Kept
	replacing, lost := where(steps, (*step).replacesFile), where(steps, p.wasChangedUnrecorded)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		origins, err = p.describeOrigins(ctx, steps)
		return err
	})
	group.Go(func() (err error) {
		replaced, err = p.describeReplaced(ctx, replacing)
		return err
	})
	group.Go(func() (err error) {
		unrecorded, err = p.describeFromHistory(ctx, lost)
		return err
	})
	group.Go(func() (err error) {
		kept, err = p.keepReplaced(ctx, steps, keptAhead)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	for _, s := range steps {
		s.origin = cmp.Or(origins[s], s.origin)
		s.before = cmp.Or(unrecorded[s], replaced[s])
		s.kept = kept[s.change]
	}
	return nil
}

// finishContent makes each put's content such that it can be written whatever the cut's other steps do.
func (p planner) finishContent(ctx context.Context, steps []*step) error {
	// Versions that the cut itself replaces or deletes are read from history, so that two files can swap their names.
	moved := map[string]*step{}
	for s := range sourcesAmong(steps) {
		if s.isKept() {
			moved[s.key] = s
		}
	}
	for _, s := range steps {
		var content objects.Content
		for _, span := range s.content {
			if span.From != nil && moved[span.From.Key] != nil && moved[span.From.Key] != s {
				content = append(content, moved[span.From.Key].kept.Bytes.Slice(span.Offset, span.Size)...)
			} else {
				content = append(content, span)
			}
		}
		s.content = content
	}
	if err := p.dropRefused(ctx, steps); err != nil {
		return err
	}
	contents := make([]objects.Content, len(steps))
	for i, s := range steps {
		contents[i] = s.content
	}
	return p.History.Preload(ctx, p.transfer, contents)
}

// filesAmong returns the puts and deletions by path.
func filesAmong(steps []*step) map[string]*step {
	files := map[string]*step{}
	for _, s := range steps {
		if !s.isDir() {
			files[s.Path] = s
		}
	}
	return files
}

// sourcesAmong returns the steps from whose found version another step takes bytes, as in a rename.
func sourcesAmong(steps []*step) map[*step]bool {
	files, sources := filesAmong(steps), map[*step]bool{}
	for _, s := range where(steps, (*step).needsContent) {
		for _, src := range s.sources() {
			if owner := files[src.Path]; owner != nil && owner != s && owner.found.ETag == src.Version {
				sources[owner] = true
			}
		}
	}
	return sources
}
