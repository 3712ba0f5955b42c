package gate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	reasonReplay      = "the run is a replay"
	rememberedRewinds = 16
)

// inputsOf returns the first version of each file that a run opened and had not written itself. grantd's own events would
// add the files that the node only prefetched.
func (g *Gate) inputsOf(ctx context.Context, run string) (map[string]api.Entry, error) {
	var reads []api.Entry
	var versions []api.Source
	err := g.ledger.Events(ctx, run, func(e receipt.Event) error {
		if e.Kind == receipt.Read && e.Witness == receipt.Node && e.Version != "" {
			reads = append(reads, api.Entry{Path: e.Path, Version: e.Version, Size: e.Size})
			versions = append(versions, api.Source{Path: e.Path, Version: e.Version})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	own, err := g.ledger.Wrote(ctx, run, versions)
	inputs := map[string]api.Entry{}
	for i := range own {
		if _, seen := inputs[reads[i].Path]; !seen && !own[i] {
			inputs[reads[i].Path] = reads[i]
		}
	}
	return inputs, err
}

// AdmitReplay refuses a replay, which has yet to start, whose grant does not read every input of original.
func (g *Gate) AdmitReplay(ctx context.Context, run *Run, original string) error {
	inputs, err := g.inputsOf(ctx, original)
	for _, path := range slices.Sorted(maps.Keys(inputs)) {
		if d := run.Rules.Check(grant.Read, path, false); !d.Allowed {
			message, hint := run.Claims.Refusal(grant.Read, path, d)
			return &api.Error{Code: api.CodeDenied, Message: fmt.Sprintf("cannot replay run %s without its inputs: %s", original, message), Hint: hint}
		}
	}
	return err
}

// rewind returns the changes that take the workspace back to what a replay's original saw: every cut since that began is
// reversed, and each input is at the version that it opened.
func (g *Gate) rewind(ctx context.Context, replay *Run) ([]api.HeldChange, error) {
	if changes, ok := g.rewinds.Get(replay.ID); ok {
		return slices.Clone(changes), nil
	}
	ws, original := replay.Claims.Workspace, replay.View
	inputs, err := g.inputsOf(ctx, original.ID)
	if err != nil {
		return nil, err
	}
	var slots []slot
	for path := range inputs {
		slots = append(slots, slot{Path: path})
	}
	now, err := g.describeSlots(ctx, ws, slots)
	if err != nil {
		return nil, err
	}
	effects, err := g.ledger.EffectsSince(ctx, ws, original.Started)
	if err != nil {
		return nil, err
	}

	then, described := map[slot]*api.Entry{}, map[string]api.Entry{}
	note := func(e *api.Entry) {
		if e != nil && e.Type() != api.TypeDir && e.Version == inputs[e.Path].Version {
			described[e.Path] = *e
		}
	}
	for _, r := range now {
		note(new(r.Entry()))
	}
	for _, e := range slices.Backward(effects) { // so that the earliest has the last word
		then[e.Slot()] = e.Before
		note(e.After)
		note(e.Before)
	}
	for path, input := range inputs {
		input.Attr = api.Attr{Mode: api.TypeFile | 0o644, Mtime: original.Started.UnixNano()}
		then[slot{Path: path}] = new(cmp.Or(described[path], input))
	}
	changes := changesTo(then)
	g.rewinds.Add(replay.ID, changes)
	return slices.Clone(changes), nil
}

// changesTo returns the changes that put each entry in its slot, or empty it.
func changesTo(entries map[slot]*api.Entry) []api.HeldChange {
	var removals, creations []api.HeldChange
	for at, e := range entries {
		switch {
		case e != nil && at.Dir:
			creations = append(creations, api.HeldChange{Op: api.OpMkdir, Entry: *e})
		case e != nil:
			creations = append(creations, api.HeldChange{Op: api.OpPut, Entry: *e})
		case at.Dir:
			removals = append(removals, api.HeldChange{Op: api.OpRmdir, Entry: api.Entry{Path: at.Path}})
		default:
			removals = append(removals, api.HeldChange{Op: api.OpDelete, Entry: api.Entry{Path: at.Path}})
		}
	}
	return append(removals, creations...)
}

// rehearse takes a replay's cut. It logs the digest of what each change would write, and stores nothing.
func (c *commit) rehearse(ctx context.Context) error {
	c.strict = false
	c.hold(reasonReplay)
	c.transfer = c.g.newTransfer(ctx, c.ws.Bucket, storage.Conditions{}, c.sender)
	defer c.transfer.close()
	if err := c.inspect(ctx); err != nil {
		return err
	}
	record := &CutRecord{Cut: c.cut}
	for _, s := range c.steps {
		s.result = api.Result{Outcome: api.Replayed}
		if s.Op == api.OpPut {
			var err error
			if s.result.SHA256, err = c.transfer.digest(s.content); err != nil {
				return err
			}
		}
		if s.lost {
			s.result.Reason = reasonLost
		}
		if !s.isDir() && s.capture == "" {
			record.Events = append(record.Events, s.event())
		}
	}
	record.Progress = Progress{Results: c.results(), Finished: true}
	return c.g.ledger.Record(ctx, c.run.ID, record)
}

// digest returns the SHA-256 of c, whose inline bytes it takes from the sender.
func (t *transfer) digest(c content) (string, error) {
	sum := sha256.New()
	for _, p := range c.split(false) {
		b, err := t.receive(p.content)
		if err != nil {
			return "", err
		}
		err = p.fetch(t.alive, t.g.store, t.bucket, b.data, b.scratch)
		sum.Write(b.data)
		if b.release(); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}
