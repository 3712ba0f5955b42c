package staging

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/frames"
)

const (
	// Format 3 is format 4 without inline bytes. Format 2 also lacks the records and flags for checkpoints, checksums,
	// closes, fsynced names, owners and extended attributes.
	formatVersion = 4
	oldestFormat  = 2

	journalName = "journal"
	reserveName = "reserve"
	// nextSuffix marks a file that is not yet ready to take its name.
	nextSuffix = ".next"
	// reserveSize is disk space set aside so that files can still be deleted and published once the disk is full.
	reserveSize = 4 << 20
	// padding is how many zeros pad writes at a time.
	padding = 256 << 10
	// maxScratch is the largest buffer for a transaction that is kept for the next.
	maxScratch = 64 << 10
	// A journal is rewritten when it has doubled and grown by compactAfter, so that rewriting costs constant time for each
	// change.
	compactAfter = 1 << 20
	// A journal may take as many bytes as the quota, or minJournalLimit if that is more.
	minJournalLimit = 256 << 20
)

// header is the journal's first line. Frames follow it, each with the records of one transaction.
type header struct {
	Format int    `json:"format"`
	Boot   string `json:"boot"`
	Totals Totals `json:"totals"`
	// Durable is set if the workload had called fsync by then.
	Durable bool `json:"durable,omitempty"`
}

// journal is created on first use, so that a run that writes nothing does no I/O for it.
type journal struct {
	dir        string
	file       *frames.File
	scratch    codec
	padded     int64  // how far zeros have been written ahead
	synced     int64  // the size at the last fsync
	compacted  int64  // the size after the last rewrite
	generation uint64 // counts rewrites; see Inode.logged
	reserved   bool
	durable    bool // someone has called fsync, so rewrites must survive a power cut too
	// failed is cleared only by a rewrite: the kernel reports a lost write only once, and replay would stop there.
	failed error
}

func (j *journal) size() int64 {
	if j.file == nil {
		return 0
	}
	return j.file.Size
}

// begin returns an empty transaction, which is good until the next.
func (j *journal) begin() *codec {
	j.scratch.bytes = j.scratch.bytes[:0]
	return &j.scratch
}

func (j *journal) append(transaction []byte) error {
	if len(transaction) > maxScratch {
		j.scratch.bytes = nil
	}
	err := j.file.Append(transaction)
	// The reserve may be an earlier process's.
	if errors.Is(err, unix.ENOSPC) && os.Remove(filepath.Join(j.dir, reserveName)) == nil {
		j.reserved = false
		err = j.file.Append(transaction)
	}
	return err
}

// pad keeps zeros ahead of the journal's end. An fsync of bytes that replace others need not wait for the file system to
// record new blocks.
func (j *journal) pad() {
	j.padded = max(j.size(), j.padded)
	if j.padded >= j.size()+padding/2 {
		return
	}
	// One large write would be cached as one large folio, all of which each later fsync would write.
	zeros := make([]byte, blockSize)
	for range padding / blockSize {
		n, _ := j.file.WriteAt(zeros[j.padded%blockSize:], j.padded) // only speed is at stake
		j.padded += int64(n)
	}
}

// flushed notes how an fsync ended that began when the journal had that size.
func (j *journal) flushed(size int64, err error) {
	j.failed = cmp.Or(j.failed, err)
	if j.failed == nil {
		j.synced = max(j.synced, size)
	}
}

func (j *journal) reserve() error {
	if j.reserved {
		return nil
	}
	name := filepath.Join(j.dir, reserveName)
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Fallocate(int(file.Fd()), 0, 0, reserveSize); errors.Is(err, unix.ENOSPC) {
		return errors.Join(err, os.Remove(name))
	}
	j.reserved = true
	return nil
}

// rewrite replaces the journal, or leaves it as it was.
func (j *journal) rewrite(h header, transaction []byte) error {
	next := filepath.Join(j.dir, journalName+nextSuffix)
	opened, err := os.OpenFile(next, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	file := &frames.File{File: opened}
	err = writeSnapshot(file, h, transaction)
	if err == nil && j.durable {
		err = file.Sync()
	}
	if err == nil {
		err = os.Rename(next, filepath.Join(j.dir, journalName))
	}
	if err != nil {
		return errors.Join(err, file.Close(), os.Remove(next))
	}
	_ = j.close() // its contents no longer matter
	j.file, j.padded, j.synced, j.compacted = file, 0, 0, file.Size
	j.generation, j.failed = j.generation+1, nil
	if j.durable {
		return SyncPath(j.dir)
	}
	return nil
}

func writeSnapshot(file *frames.File, h header, transaction []byte) error {
	line, err := json.Marshal(h)
	if err != nil {
		return err
	}
	if _, err := file.Write(append(line, '\n')); err != nil {
		return err
	}
	file.Size = int64(len(line)) + 1
	if len(transaction) == 0 {
		return nil
	}
	return file.Append(transaction)
}

func (j *journal) start(h header) error {
	if j.file != nil {
		return nil
	}
	return j.rewrite(h, nil)
}

func (j *journal) makeDurable(h header) error {
	j.durable = true
	if err := j.start(h); err != nil {
		return err
	}
	return SyncPath(j.dir)
}

func (j *journal) close() error {
	if j.file == nil {
		return nil
	}
	return j.file.Close()
}
