package transfer

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/baseline"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/localtree"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// memory takes a baseline into a plan, and what the transfer did back into the baseline.
type memory struct {
	// file is nil if nothing can be remembered.
	file   *baseline.File
	stored baseline.Baseline
	begun  time.Time
	// inFolder is the path of the baselines' directory, if that is in the folder.
	inFolder string
	sent     map[string]baseline.Record
	ignored  map[string]bool
	// held has the paths at which the transfer sees what may yet be discarded, and allHeld means every path. Their records
	// stay as they are: else a discard would pass for a change, and the next export would take the work from the folder too.
	held    map[string]bool
	allHeld bool
	notes   []string
}

func openMemory(s *Session, root *os.Root, o Options) (*memory, error) {
	folder, err := localtree.RealPath(root)
	if err != nil {
		return nil, err
	}
	identity, err := localtree.Identity(root)
	if err != nil {
		return nil, err
	}
	url := strings.TrimSuffix(s.claims.Workspace.String()+"/"+o.Prefix, "/")
	key := baseline.Key{Folder: folder, Store: s.store, URL: url, Fork: s.claims.ForkIDs.ID()}
	if o.ViewInFork && key.Fork == "" {
		key.Fork = "of run " + s.view
	}
	m := &memory{
		stored: baseline.Baseline{Key: key, Identity: identity}, begun: time.Now(),
		sent: map[string]baseline.Record{}, ignored: map[string]bool{}, held: map[string]bool{}, allHeld: s.claims.Mode == grant.Review,
	}
	if o.Baselines == "" {
		return m, nil
	}
	m.file, err = baseline.Open(o.Baselines, m.stored.Key)
	if errors.Is(err, baseline.ErrBusy) {
		return nil, api.WithHint(fmt.Errorf("cannot copy between %s and %s: %w", shown(root.Name()), url, err), "wait for it to end")
	} else if err != nil {
		m.cannotSave(err)
		return m, nil
	}
	if dir, err := filepath.EvalSymlinks(o.Baselines); err == nil {
		m.inFolder, _ = filepath.Rel(folder, dir) // both are absolute
	}
	return m, nil
}

func (m *memory) cannotSave(err error) {
	m.notes = append(m.notes, fmt.Sprintf("this transfer cannot be remembered, so the next may need --overwrite: %v", err))
}

func (m *memory) load() error {
	if m.file == nil {
		return nil
	}
	const asFirst = ", so this was a first transfer, which deletes nothing"
	switch loaded, err := m.file.Load(); {
	case errors.Is(err, baseline.ErrDamaged):
		m.notes = append(m.notes, m.file.Name()+" was damaged"+asFirst)
	case err != nil:
		return api.WithHint(fmt.Errorf("cannot read what the last transfer saw in %s: %w", m.file.Name(), err),
			"use the grantfs that wrote it, or delete it to start again with a first transfer")
	case loaded.Identity == m.stored.Identity:
		m.stored = loaded
		maps.Copy(m.ignored, loaded.Ignored)
	case len(loaded.Records) > 0:
		m.notes = append(m.notes, "the folder is not the one that had this name before"+asFirst)
	}
	return nil
}

func (m *memory) close() {
	if m.file != nil {
		_ = m.file.Close() // it is only a lock
	}
}

// recall gives the plan's pairs their records. A file that an earlier import sent counts once the workspace has it.
func (m *memory) recall(plan *reconcile.Plan) {
	for i, r := range m.stored.Records {
		if p := plan.Pair(r.Path); !isTorn(p.Local.Entry, r.Local) {
			p.Base = &m.stored.Records[i]
		}
	}
	for _, r := range m.stored.Sent {
		m.sent[r.Path] = r
		sent := api.Entry{Size: r.Local.Size, Target: r.Local.Target, Attr: api.Attr{Mode: r.Local.Mode, Mtime: r.Local.Mtime}}
		if p := plan.Find(r.Path); p != nil && p.Remote.Entry != nil && reconcile.LookAlike(&sent, p.Remote.Entry) {
			r.Remote = baseline.RemoteStamp(p.Remote.Entry)
			p.Base = &r
		}
	}
}

// isTorn reports whether a file has lost its end and kept its time, as after a power cut soon after an export. That must
// not pass for an edit.
func isTorn(e *api.Entry, was baseline.Stamp) bool {
	return e != nil && e.Type() == api.TypeFile && e.Ino == was.Ino && e.Mtime == was.Mtime && e.Size < was.Size && was.Ctime != 0
}

// noteSent remembers a file that an import has sent and not seen published.
func (m *memory) noteSent(p *reconcile.Pair, digest string) {
	if p.Remote.Entry != nil && reconcile.LookAlike(p.Local.Entry, p.Remote.Entry) {
		return // the version that it was to replace would pass for it
	}
	m.sent[p.Path] = baseline.Record{Path: p.Path, Local: baseline.LocalStamp(p.Local.Entry), Digest: digest}
	m.held[p.Path] = true
}

// save stores the plan's records. A failure is only a note, since an older baseline loses nothing.
func (m *memory) save(plan *reconcile.Plan) {
	if m.file == nil {
		return
	}
	before := make(map[string]*baseline.Record, len(m.stored.Records))
	for i, r := range m.stored.Records {
		before[r.Path] = &m.stored.Records[i]
	}
	next := m.stored
	next.Records = make([]baseline.Record, 0, len(plan.Pairs))
	ended := time.Now()
	for _, p := range plan.Pairs {
		record := before[p.Path]
		if !m.allHeld && !m.held[p.Path] && p.Base != record {
			record = p.Base
			delete(m.sent, p.Path)
			if record != nil && couldChangeUnseen(record.Local, m.begun, ended) {
				record.Local.Ctime = 0 // the next transfer compares the content
			}
		}
		if record != nil {
			next.Records = append(next.Records, *record)
		}
	}
	next.Sent, next.Ignored = nil, m.ignored
	for _, name := range slices.Sorted(maps.Keys(m.sent)) {
		if plan.Find(name) != nil {
			next.Sent = append(next.Sent, m.sent[name])
		}
	}
	same := slices.Equal(next.Records, m.stored.Records) && slices.Equal(next.Sent, m.stored.Sent) && maps.Equal(next.Ignored, m.stored.Ignored)
	if same && len(m.notes) == 0 { // with a note, the file is not what stored has
		return
	}
	if err := m.file.Save(next); err != nil {
		m.cannotSave(err)
	}
}

// couldChangeUnseen reports whether a file was written so near a transfer that another edit could get the same time.
func couldChangeUnseen(s baseline.Stamp, begun, ended time.Time) bool {
	tick := 20 * time.Millisecond
	if s.Mtime%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	return s.Mode&api.TypeMask == api.TypeFile && s.Mtime > begun.Add(-tick).UnixNano() && s.Mtime <= ended.UnixNano()
}
