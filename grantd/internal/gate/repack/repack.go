// Package repack makes packs of the small files that runs have had to read one by one, such as those that another tool
// put, so that later runs need few requests. These packs lie beside those of cuts and expire with them, but the ledger
// says what is in them: a record in the index would also fix the file's attributes.
//
// A copy is found only by its path and version together. The package checks no grant: its callers do. No read waits for
// a pack, and whatever fails here only leaves files unpacked.
package repack

import (
	"context"
	"log/slog"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/spool"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

const (
	// Files wait on the disk until their workspace's reads pause, so that uploads do not compete with those, or until they
	// take maxBatchBytes. Past maxHeldBytes or maxBatches for all workspaces, files are left for a later read to pack.
	maxBatchBytes, maxHeldBytes = 128 << 20, 512 << 20
	maxBatches                  = 64
	// minFileBytes is what a tiny file counts for, which bounds the memory for the files' names.
	minFileBytes = 8 << 10
	// suspendFor is how long a workspace gets no packs after a failure, as where grantd may not write, or when it has its most.
	suspendFor          = 10 * time.Minute
	suspendedWorkspaces = 1024
	// closeTimeout is how long Close waits for uploads.
	closeTimeout = 5 * time.Second
)

// Ledger is what a Packer needs of grantd's database.
type Ledger interface {
	SavePack(ctx context.Context, w grant.Workspace, files []ledger.Packed) error
	PackTotals(ctx context.Context, w grant.Workspace) (ledger.PackTotals, error)
	Packed(ctx context.Context, w grant.Workspace, names []string) ([]ledger.Packed, error)
}

// Packer serves all workspaces of one store. It is safe for concurrent use.
type Packer struct {
	objects *objects.Client
	ledger  Ledger
	disk    *spool.Disk
	pause   time.Duration
	// suspended says since when.
	suspended *lru.Cache[grant.Workspace, time.Time]

	lifetime context.Context
	stop     context.CancelFunc
	writing  sync.WaitGroup

	mu sync.Mutex
	// batches is nil after Close.
	batches map[grant.Workspace]*batch
	// open and held count the batches and their bytes, with those that are being written.
	open, held int
}

// batch is the files of one workspace that wait to be packed.
type batch struct {
	// The Packer's lock guards these.
	size  int
	timer *time.Timer

	mu    sync.Mutex
	store *spool.Store
	// files is nil once the batch has been taken.
	files map[api.Source]span
}

// span is where a batch's store has a file.
type span struct {
	offset int64
	size   int
}

func (b *batch) add(src api.Source, data []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.files == nil || b.files[src].size >= len(data) { // several runs may be reading the same files
		return
	}
	if offset, err := b.store.Add(data); err == nil {
		b.files[src] = span{offset, len(data)}
	}
}

// take ends the batch, and returns its files.
func (b *batch) take() map[api.Source]span {
	b.mu.Lock()
	defer b.mu.Unlock()
	files := b.files
	b.files = nil
	return files
}

// New returns a Packer that writes a workspace's packs once it has been given no file for pause. It must be closed.
func New(o *objects.Client, l Ledger, disk *spool.Disk, pause time.Duration) *Packer {
	p := &Packer{
		objects: o, ledger: l, disk: disk, pause: pause, batches: map[grant.Workspace]*batch{},
		suspended: objects.NewCache[grant.Workspace, time.Time](suspendedWorkspaces),
	}
	p.lifetime, p.stop = context.WithCancel(context.Background())
	return p
}

// Close gives the waiting files a moment to be written.
func (p *Packer) Close() {
	p.mu.Lock()
	for ws, b := range p.batches {
		p.send(ws, b)
	}
	p.batches = nil
	p.mu.Unlock()
	defer p.stop()
	defer time.AfterFunc(closeTimeout, p.stop).Stop()
	p.writing.Wait()
}

// Find returns, for each of sources, where a pack has the start of that version, or else a zero Record.
func (p *Packer) Find(ctx context.Context, ws grant.Workspace, sources []api.Source) []index.Record {
	records := make([]index.Record, len(sources))
	if totals, _ := p.ledger.PackTotals(ctx, ws); totals.Files == 0 { // as after a failure
		return records
	}
	names := make([]string, len(sources))
	for i, src := range sources {
		names[i] = objects.VersionName(src.Path, src.Version)
	}
	found, _ := p.ledger.Packed(ctx, ws, names) // the objects can be read without it
	byName := make(map[string]index.Record, len(found))
	for _, f := range found {
		byName[f.Name] = index.Record{Size: f.Size, SHA256: f.SHA256, Pack: index.Location{Name: f.Pack, Offset: f.Offset}}
	}
	for i, name := range names {
		records[i] = byName[name]
	}
	return records
}

// Add offers bytes that have just been read from the workspace's own object. It copies what it takes.
func (p *Packer) Add(ws grant.Workspace, src api.Source, data []byte) {
	since, _ := p.suspended.Peek(ws)
	if src.Offset != 0 || len(data) > index.MaxPacked || time.Since(since) < suspendFor {
		return
	}
	if b := p.reserve(ws, max(len(data), minFileBytes)); b != nil {
		b.add(src, data)
	}
}

// reserve returns the workspace's batch, or nil if there is no room for size bytes more.
func (p *Packer) reserve(ws grant.Workspace, size int) *batch {
	p.mu.Lock()
	defer p.mu.Unlock()
	if b := p.batches[ws]; b != nil && b.size+size > maxBatchBytes {
		p.send(ws, b)
	}
	b := p.batches[ws]
	if p.batches == nil || p.held+size > maxHeldBytes || b == nil && p.open == maxBatches {
		return nil
	}
	if b == nil {
		b = &batch{store: p.disk.NewStore(), files: map[api.Source]span{}}
		b.timer = time.AfterFunc(p.pause, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.send(ws, b)
		})
		p.batches[ws] = b
		p.open++
	}
	b.size += size
	p.held += size
	b.timer.Reset(p.pause)
	return b
}

// send starts to write a batch, unless that has begun. The caller holds the lock.
func (p *Packer) send(ws grant.Workspace, b *batch) {
	if p.batches[ws] != b {
		return
	}
	delete(p.batches, ws)
	b.timer.Stop()
	p.writing.Go(func() {
		defer b.store.Close()
		if err := p.write(p.lifetime, ws, b.take(), b.store); err != nil {
			p.suspended.Add(ws, time.Now())
			slog.Info("leaving files that were read unpacked", "workspace", ws, "reason", err)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.held -= b.size
		p.open--
	})
}
