package reconcile

import (
	"github.com/grantfs/grantfs/cmd/grantfs/internal/baseline"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
	"github.com/grantfs/grantfs/grantd/api"
)

// change is how a side differs from the baseline.
type change int

const (
	same change = iota
	// touched means that only the time differs.
	touched
	// changed covers creating and deleting.
	changed
)

// LookAlike reports whether two entries can be taken as equal with no record to go by. Like rsync, it trusts size and
// time.
func LookAlike(a, b *api.Entry) bool {
	if a.Type() != b.Type() {
		return false
	}
	if a.Type() == api.TypeSymlink {
		return a.Target == b.Target
	}
	return a.Perm() == b.Perm() && a.Mtime == b.Mtime && a.Size == b.Size
}

// compare works out each side's change from what is known so far.
func (p *Pair) compare() {
	var base baseline.Record
	if p.Base != nil {
		base = *p.Base
	}
	p.Local.change = p.changeOf(&p.Local, baseline.LocalStamp, base.Local, base.Digest)
	p.Remote.change = p.changeOf(&p.Remote, baseline.RemoteStamp, base.Remote, base.Digest)
}

func (p *Pair) changeOf(s *Side, stampOf func(*api.Entry) baseline.Stamp, was baseline.Stamp, digest string) change {
	switch {
	case s.Unknown, s.Entry == nil && p.Base == nil:
		return same
	case s.Entry == nil, s.Entry.Type() != was.Mode&api.TypeMask:
		return changed
	}
	now := stampOf(s.Entry)
	sameContent := now.Version != "" && now.Version == was.Version || s.Digest != "" && s.Digest == digest
	switch {
	case now == was, s.IsDir(), now.Target != "" && now.Target == was.Target, sameContent && p.Part == gitdir.Index:
		return same
	case now.Mode != was.Mode, !sameContent:
		return changed
	case now.Mtime != was.Mtime:
		return touched
	}
	return same
}

// LocalIsRecorded reports whether the folder's file is untouched since its record was made, and that has its digest.
func (p *Pair) LocalIsRecorded() bool {
	return p.Base != nil && p.Base.Digest != "" && p.Local.Entry != nil && baseline.LocalStamp(p.Local.Entry) == p.Base.Local
}

// comparable reports whether a side is a file that could have the same content as one of that size.
func (p *Pair) comparable(s *Side, size int64) bool {
	return s.Entry != nil && s.Entry.Type() == api.TypeFile && (s.Entry.Size == size || p.Part == gitdir.Index)
}

// lookAlike is LookAlike where there is no record. With one, the bytes are compared instead: an edit can keep a file's size,
// and a store's times are whole seconds.
func (p *Pair) lookAlike() bool {
	return p.Base == nil && p.From.IsFile() && p.To.IsFile() && LookAlike(p.From.Entry, p.To.Entry)
}

// sameContent reports whether both sides have changed, or seem to have, to the same bytes.
func (p *Pair) sameContent() bool {
	return p.lookAlike() || p.Local.Digest != "" && p.Local.Digest == p.Remote.Digest
}

// Doubts reports the sides whose Digest is needed to tell a real change from a new time, or a conflict from two equal
// files.
func (pl *Plan) Doubts(p *Pair) (local, remote bool) {
	p.compare()
	if p.Part == gitdir.Object || p.Part == gitdir.Private || p.From.Unknown || p.lookAlike() {
		return false, false
	}
	local, remote = p.Local.change == changed, p.Remote.change == changed
	recorded := p.Base != nil && p.Base.Digest != ""
	if local && p.Local.Entry != nil && p.Remote.Entry != nil && (remote || !recorded) &&
		p.comparable(&p.Local, p.Remote.Entry.Size) && p.comparable(&p.Remote, p.Local.Entry.Size) {
		return true, true
	}
	if !recorded {
		return false, false
	}
	if pl.Direction == Import && !remote && !p.Part.IsData() && p.Local.IsFile() && p.Local.Entry.Mtime != p.Base.Local.Mtime {
		return false, false // a new time is sent in any case
	}
	// Equal bytes can have another version. That matters only where it could make a conflict.
	remote = remote && (local || p.Part.IsData())
	return local && p.comparable(&p.Local, p.Base.Local.Size), remote && p.comparable(&p.Remote, p.Base.Remote.Size)
}
