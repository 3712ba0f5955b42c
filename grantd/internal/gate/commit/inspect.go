package commit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Metadata on the objects that cuts write, beside objects.MetaWriteID.
const (
	// metaWritten is grantd's time in nanoseconds. The store's own has only seconds.
	metaWritten = "grantfs-written"
	// metaFollows is the write id and version of the object that this one replaced. With it, a cut that is sent again
	// still knows its work when another run has built on it.
	metaFollows = "grantfs-follows"
	// metaRestores is the version that a rollback or an undo has put back. The store may give the same bytes another ETag.
	metaRestores = "grantfs-restores"
)

// finding is a change, with what the bucket holds at its key.
type finding struct {
	*change
	// found has no ETag if there is no object. For a directory it is the marker.
	found storage.Object
	// dirExists means that the bucket has the directory, by a marker or by what is below it.
	dirExists bool
	// inFork describes found, for a run in a fork.
	inFork *index.Record
	// wrote means that this run wrote found.
	wrote bool
	// expect is the version that the write is conditional on: Base, or an object that the change may replace unnamed.
	expect string
}

func (f *finding) exists() bool { return f.found.ETag != "" }

// inspection is what the bucket holds for a cut.
type inspection struct {
	findings []*finding
	// listed has, by key, the other files that the cut takes bytes from, and what could be in a creation's way.
	listed map[string]storage.Object
	// bareMarkers has, by key, the markers without a final slash of directories that the cut fills or removes.
	bareMarkers map[string]storage.Object
	// inFork, for a run in a fork, has what is at the changes' slots and could be in their way. listed then has only
	// objects that the cut's puts take bytes or properties from.
	inFork fork.Records
	// resent means that some of the changes were published by an earlier attempt.
	resent bool
}

// inspector checks a cut's conditions. It writes nothing to the workspace.
type inspector struct {
	*cut
	*Committer
	// transfer is nil if nothing is to be written, so that no object's properties matter.
	transfer *objects.Transfer
}

// inspect looks at the bucket, and gives the changes that an earlier attempt has published their results.
func (in inspector) inspect(ctx context.Context) (inspection, error) {
	found, err := in.lookUp(ctx)
	if err != nil {
		return found, err
	}
	for _, f := range found.findings {
		if version := f.versionWrittenBy(f.found); version != "" && f.undecided() {
			f.result = api.Result{Outcome: api.Published, Version: version}
			found.resent = true
		}
	}
	return found, nil
}

// check fails or holds the cut for each condition that does not hold.
func (in inspector) check(ctx context.Context, found inspection) error {
	reasons := map[*finding]string{}
	for _, f := range found.findings {
		if reason := in.checkVersion(f); reason != "" && f.toPublish() {
			reasons[f] = reason
		}
	}
	if err := in.excuse(ctx, found, reasons); err != nil {
		return err
	}
	for _, f := range where(found.findings, func(f *finding) bool { return reasons[f] != "" }) {
		if err := in.conflict(f.change, reasons[f]); err != nil {
			return err
		}
	}
	blocked, err := in.obstructed(ctx, found)
	for i := 0; i < len(blocked) && err == nil; i++ {
		err = in.conflict(blocked[i], reasonTaken)
	}
	return err
}

// Obstructed reports, for each of req's changes, whether it would put a file where a directory is, or the reverse.
func (c *Committer) Obstructed(ctx context.Context, req Request) ([]bool, error) {
	cut, err := admit(req)
	if err != nil {
		return nil, err
	}
	in := inspector{cut: cut, Committer: c}
	found, err := in.lookUp(ctx)
	if err != nil {
		return nil, err
	}
	blocked, err := in.obstructed(ctx, found)
	answers := make([]bool, len(cut.changes))
	for i, ch := range cut.changes {
		if len(blocked) > 0 && blocked[0] == ch {
			answers[i] = true
			blocked = blocked[1:]
		}
	}
	return answers, err
}

// keysToFind returns the keys that a listing can answer for. Those in likelyAbsent are for new files.
func (in inspector) keysToFind() (keys, likelyAbsent []string) {
	changed := map[string]bool{}
	for _, ch := range in.changes {
		changed[ch.Path] = changed[ch.Path] || !ch.isDir()
	}
	for _, ch := range in.changes {
		switch {
		case ch.isDir():
			keys = append(keys, ch.key+"/")
		case ch.creates():
			likelyAbsent = append(likelyAbsent, ch.key)
		case !ch.inheritsHeader():
			keys = append(keys, ch.key)
		}
		if ch.Op == api.OpRmdir {
			keys = append(keys, ch.key)
		}
		if ch.creates() {
			for dir := range ch.dirs() {
				keys = append(keys, in.ws.Key(dir))
			}
		}
		for _, src := range ch.sources() {
			if !changed[src.Path] && !held.IsVersion(src.Version) {
				keys = append(keys, in.ws.Key(src.Path))
			}
		}
	}
	return keys, likelyAbsent
}

func (in inspector) lookUp(ctx context.Context) (inspection, error) {
	if in.Run.InFork() {
		return in.lookUpInFork(ctx)
	}
	findings := make([]*finding, len(in.changes))
	for i, ch := range in.changes {
		findings[i] = &finding{change: ch, expect: ch.Base}
	}
	var listed map[string]storage.Object
	group, inner := errgroup.WithContext(ctx)
	group.Go(func() error { return objects.Parallel(inner, where(findings, (*finding).inheritsHeader), in.head) })
	group.Go(func() (err error) {
		keys, likelyAbsent := in.keysToFind()
		listed, err = in.Objects.Find(inner, in.ws.Bucket, keys, likelyAbsent...)
		return err
	})
	if err := group.Wait(); err != nil {
		return inspection{}, err
	}
	for _, f := range findings {
		switch first, below := listed[f.key+"/"]; {
		case f.isDir():
			f.dirExists = below
			if first.Key == f.key+"/" {
				f.found = first
			}
		case !f.inheritsHeader():
			f.found = listed[f.key]
		}
	}
	// What is in a new file's way may be an earlier attempt's work, which only its metadata tells.
	inTheWay := where(findings, func(f *finding) bool { return !f.isDir() && f.creates() && f.exists() && f.found.Metadata == nil })
	if err := objects.Parallel(ctx, inTheWay, in.head); err != nil {
		return inspection{}, err
	}
	bare, err := in.Objects.BareMarkers(ctx, in.ws.Bucket, in.atDirs(listed))
	if err != nil {
		return inspection{}, err
	}
	for key := range bare {
		delete(listed, key)
	}
	return inspection{findings: findings, listed: listed, bareMarkers: bare}, in.markWritten(ctx, where(findings, (*finding).exists))
}

// atDirs returns the objects whose keys are those of directories that the cut fills or removes.
func (in inspector) atDirs(listed map[string]storage.Object) []storage.Object {
	found := map[string]storage.Object{}
	for _, ch := range in.changes {
		if !ch.creates() && ch.Op != api.OpRmdir {
			continue
		}
		for dir := range ch.dirs() {
			if o, ok := listed[in.ws.Key(dir)]; ok {
				found[o.Key] = o
			}
		}
	}
	return slices.Collect(maps.Values(found))
}

// liveFiles returns, by key, the files that the cut changes or takes bytes from.
func (found inspection) liveFiles() map[string]storage.Object {
	live := maps.Clone(found.listed)
	for _, f := range found.findings {
		if !f.isDir() && found.inFork == nil {
			live[f.key] = f.found
		}
	}
	return live
}

// head sets found, with its properties. If the store refuses those or the header, the change does without for now: working
// out its properties meets the refusal again, and deals with it.
func (in inspector) head(ctx context.Context, f *finding) (err error) {
	if in.transfer == nil {
		f.found, err = in.Objects.Head(ctx, in.ws.Bucket, f.key)
		return objects.Ignore(err, storage.ErrNotFound)
	}
	f.found, err = in.transfer.Inspect(ctx, storage.Object{Key: f.key})
	switch {
	case f.exists():
		return nil
	case in.transfer.Refuses(f.key, err):
		f.found, err = in.Objects.FindListed(ctx, in.ws.Bucket, f.key)
	}
	return objects.Ignore(err, storage.ErrNotFound)
}

func (in inspector) markWritten(ctx context.Context, findings []*finding) error {
	if len(findings) == 0 {
		return nil
	}
	versions := make([]api.Source, len(findings))
	for i, f := range findings {
		versions[i].Path = f.Path
		if !f.isDir() {
			versions[i].Version = f.found.ETag
		}
	}
	wrote, err := in.Ledger.Wrote(ctx, in.Run.ID, versions)
	for i, w := range wrote {
		findings[i].wrote = w
	}
	return err
}

// sees reports whether the run may know of what was found.
func (c *cut) sees(f *finding) bool {
	if f.isDir() {
		return f.wrote || c.Run.Rules.Dir(f.Path) == grant.Visible
	}
	return c.Run.Rules.Check(grant.Read, f.Path, f.wrote).Allowed
}

// checkVersion completes a file's finding, and returns why its condition does not hold, or "".
func (in inspector) checkVersion(f *finding) (reason string) {
	switch {
	case !f.undecided() || f.isDir() || f.found.ETag == f.Base:
	case f.Base != "" && f.found.Metadata[metaRestores] == f.Base:
		f.expect = f.found.ETag
	case f.Op == api.OpDelete && (!f.exists() || f.Base == "" && !in.sees(f)):
		f.found = storage.Object{} // there is nothing for this run to delete
	case f.Base == "" && in.mayReplaceUnnamed(f):
		f.expect = f.found.ETag
	case f.Base == "":
		return reasonTaken
	case !f.exists():
		return reasonRemoved
	default:
		return reasonChanged
	}
	return ""
}

// versionWrittenBy returns the version that an earlier attempt at the change wrote, if the object now at its key shows one.
func (c *change) versionWrittenBy(now storage.Object) string {
	if c.Op != api.OpPut {
		return ""
	}
	if now.Metadata[objects.MetaWriteID] == c.WriteID {
		return now.ETag
	}
	if version, ok := strings.CutPrefix(now.Metadata[metaFollows], c.WriteID+" "); ok {
		return version
	}
	return ""
}

// mayReplaceUnnamed reports whether a put with no base may replace what is there: an unseen object that predates the run,
// or the run's own earlier capture.
func (in inspector) mayReplaceUnnamed(f *finding) bool {
	if f.isCapture() && f.wrote {
		return true
	}
	// A repository that a run makes must not mix with one that is hidden from it.
	if in.Run.Rules.Check(grant.Read, f.Path, false).Rule.Kind == grant.HiddenHistory {
		return false
	}
	written := f.found.Modified
	if nanos, err := strconv.ParseInt(f.found.Metadata[metaWritten], 10, 64); err == nil && nanos > written.UnixNano() {
		written = time.Unix(0, nanos)
	}
	return in.Mode != ModePublish && !f.outsideGrant && !in.sees(f) && written.Before(in.Run.Started)
}

// obstructed returns, in order, the creations that would put a file where a directory is, or the reverse.
func (in inspector) obstructed(ctx context.Context, found inspection) (blocked []*change, _ error) {
	if in.Run.InFork() {
		return in.obstructedInFork(ctx, found.findings, found.inFork)
	}
	leaving := map[string]bool{}
	for _, f := range found.findings {
		if f.isRemoval() && f.toPublish() && f.exists() && in.sees(f) {
			leaving[storage.InXML(f.found.Key)] = true
		}
	}
	onlyFile := map[string]bool{}
	for _, f := range where(found.findings, func(f *finding) bool { return f.toPublish() && f.creates() }) {
		inTheWay := false
		if first, ok := found.listed[f.key+"/"]; ok && f.Op == api.OpPut && !f.exists() {
			remains, err := in.remains(ctx, f.key+"/", first, leaving)
			if err != nil {
				return nil, err
			}
			inTheWay = remains
		}
		for dir := range f.dirs() {
			key := in.ws.Key(dir)
			if _, isFile := found.listed[key]; !isFile || leaving[storage.InXML(key)] {
				continue
			}
			if _, known := onlyFile[key]; !known { // where the bucket has both already, one more file does no harm
				below, err := in.Objects.Find(ctx, in.ws.Bucket, []string{key + "/"})
				if err != nil {
					return nil, err
				}
				onlyFile[key] = len(below) == 0
			}
			inTheWay = inTheWay || onlyFile[key]
		}
		if inTheWay {
			blocked = append(blocked, f.change)
		}
	}
	return blocked, nil
}

// remains reports whether anything below prefix, where first is the first object, would remain after the cut.
func (in inspector) remains(ctx context.Context, prefix string, first storage.Object, leaving map[string]bool) (bool, error) {
	if !leaving[storage.InXML(first.Key)] {
		return true, nil
	}
	err := in.Objects.Pages(ctx, in.ws.Bucket, storage.Query{Prefix: prefix}, func(page storage.Page) error {
		for _, o := range page.Objects {
			if !leaving[storage.InXML(o.Key)] {
				return objects.ErrStop
			}
		}
		return nil
	})
	return errors.Is(err, objects.ErrStop), objects.Ignore(err, objects.ErrStop)
}
