package commit

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"io"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/derived"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// maxGitIndex is the size of the largest index that is parsed. Three must fit in a transfer's memory.
	maxGitIndex = 20 << 20
	// maxSpooled bounds how far into a cut's bytes grantd reads ahead, to compare a file with another writer's.
	maxSpooled = 4 << 30

	reasonRefreshed = "git had only refreshed it, and someone else has changed it"
)

// excuse clears conflicts if none of them loses an update: each file has the other writer's bytes, or is a cache that a
// tool rewrote unasked. One real conflict holds the cut anyway, so it clears all or none.
func (in inspector) excuse(ctx context.Context, found inspection, conflicts map[*finding]string) error {
	if len(conflicts) == 0 || in.Mode != ModeCut || in.isHeld() {
		return nil
	}
	var compared []*finding
	for f := range conflicts {
		switch {
		case !in.sees(f): // the outcome would confirm a guess at the bytes
			return nil
		case derived.IsCache(f.Path):
		case f.Op != api.OpPut || !f.exists():
			return nil
		case f.Size() == f.found.Size || derived.IsGitIndex(f.Path):
			compared = append(compared, f)
		default:
			return nil
		}
	}
	refreshed, harmless, err := in.compare(ctx, found, compared)
	if !harmless || err != nil {
		return err
	}
	for f := range conflicts {
		if slices.Contains(refreshed, f) {
			f.result = api.Result{Outcome: api.Dropped, Reason: reasonRefreshed}
		}
		f.expect = f.found.ETag
	}
	clear(conflicts)
	return nil
}

// compare reports whether writing each put over what was found, or leaving it out, would lose nothing. refreshed are those
// to leave out.
func (in inspector) compare(ctx context.Context, found inspection, puts []*finding) (refreshed []*finding, harmless bool, _ error) {
	offsets, spooled := in.inlineOffsets(puts)
	if len(puts) == 0 || spooled > maxSpooled {
		return nil, len(puts) == 0, nil
	}
	var versions []api.Source
	for _, f := range puts {
		versions = append(append(versions, f.sources()...), api.Source{Path: f.Path, Version: f.found.ETag})
		if f.Base != "" && derived.IsGitIndex(f.Path) {
			versions = append(versions, api.Source{Path: f.Path, Version: f.Base})
		}
	}
	stored, err := in.History.Locate(ctx, in.ws, in.Holder, versions, found.liveFiles())
	if err != nil {
		return nil, false, err
	}
	spool, err := in.body.Peek(in.SpoolDir, spooled)
	if err != nil {
		return nil, false, err
	}
	var mu sync.Mutex
	err = objects.Parallel(ctx, puts, func(ctx context.Context, f *finding) error {
		v, err := in.judge(ctx, f, stored, io.NewSectionReader(spool, offsets[f.change], f.inlineSize()))
		mu.Lock()
		defer mu.Unlock()
		switch {
		case v == onlyRefreshed:
			refreshed = append(refreshed, f)
		case v == differs && (err == nil || storage.Gone(err) || storage.Refused(err)):
			return objects.ErrStop
		}
		return err
	})
	return refreshed, err == nil, objects.Ignore(err, objects.ErrStop)
}

// inlineOffsets returns where in the body each change's bytes start, and where those of the last of puts end.
func (c *cut) inlineOffsets(puts []*finding) (offsets map[*change]int64, end int64) {
	offsets = map[*change]int64{}
	var next int64
	for _, ch := range c.changes {
		offsets[ch] = next
		next += ch.inlineSize()
	}
	for _, f := range puts {
		if f.inlineSize() > 0 {
			end = max(end, offsets[f.change]+f.inlineSize())
		}
	}
	return offsets, end
}

// verdict is how a put compares with what someone else has written.
type verdict int

const (
	differs verdict = iota
	// replaceable means that the other version has nothing that the put lacks.
	replaceable
	// onlyRefreshed means that the put has nothing that its base lacked.
	onlyRefreshed
)

func (in inspector) judge(ctx context.Context, f *finding, stored map[api.Source]objects.Content, inline io.Reader) (verdict, error) {
	d, err := f.assemble(stored)
	theirs, exists := stored[api.Source{Path: f.Path, Version: f.found.ETag}]
	if err != nil || d.incomplete || !exists {
		return differs, err
	}
	base := stored[api.Source{Path: f.Path, Version: f.Base}]
	if derived.IsGitIndex(f.Path) && max(d.content.Size(), theirs.Size(), base.Size()) <= maxGitIndex {
		return in.judgeIndex(ctx, [3]objects.Content{d.content, theirs, base}, inline)
	}
	release, err := in.transfer.Reserve(min(theirs.Size(), objects.PartSize))
	if err != nil {
		return differs, err
	}
	defer release()
	ourSum, theirSum := sha256.New(), sha256.New()
	err = cmp.Or(in.copyContent(ctx, ourSum, d.content, inline), in.copyContent(ctx, theirSum, theirs, nil))
	if err != nil || !bytes.Equal(ourSum.Sum(nil), theirSum.Sum(nil)) {
		return differs, err
	}
	return replaceable, nil
}

// judgeIndex is judge for our, their and the base's version of one of git's indexes.
func (in inspector) judgeIndex(ctx context.Context, versions [3]objects.Content, inline io.Reader) (verdict, error) {
	release, err := in.transfer.Reserve(versions[0].Size() + versions[1].Size() + versions[2].Size())
	if err != nil {
		return differs, err
	}
	defer release()
	var data [3]bytes.Buffer
	for i, content := range versions {
		if err := in.copyContent(ctx, &data[i], content, inline); err != nil {
			return differs, err
		}
	}
	switch ours, theirs, base := data[0].Bytes(), data[1].Bytes(), data[2].Bytes(); {
	case bytes.Equal(theirs, ours), derived.SameGitIndex(theirs, ours), derived.SameGitIndex(theirs, base):
		return replaceable, nil
	case derived.SameGitIndex(ours, base):
		return onlyRefreshed, nil
	}
	return differs, nil
}

// copyContent writes content to w. Its inline bytes come from inline.
func (in inspector) copyContent(ctx context.Context, w io.Writer, content objects.Content, inline io.Reader) error {
	buf := make([]byte, min(content.Size(), objects.PartSize))
	for _, span := range content {
		for done := int64(0); done < span.Size; done += int64(len(buf)) {
			s := span.Slice(done, min(span.Size-done, int64(len(buf))))
			part := buf[:s.Size]
			var err error
			switch {
			case s.Inline:
				_, err = io.ReadFull(inline, part)
			case s.From != nil:
				err = in.Objects.Get(ctx, in.ws.Bucket, s.From.Key, s.From.ETag, s.Offset, part)
			case s.Text != "":
				copy(part, s.Text[s.Offset:])
			default:
				clear(part)
			}
			if err != nil {
				return err
			}
			if _, err := w.Write(part); err != nil {
				return err
			}
		}
	}
	return nil
}
