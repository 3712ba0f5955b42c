package source

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"crypto"
	_ "crypto/sha1" // git's ids
	_ "crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
)

// Limits on the commits of one push, which are kept in memory because later ones may be deltas of them.
const (
	maxCommits     = 50_000
	maxCommitBytes = 32 << 20
)

// The types of a pack's entries.
const (
	typeCommit      = 1
	typeTag         = 4
	typeOffsetDelta = 6
	typeRefDelta    = 7
)

var (
	errDamaged = errors.New("its pack is damaged")
	errTooMany = fmt.Errorf("it has more than %d commits, or %d MiB of them without their files: push an older commit first",
		maxCommits, maxCommitBytes>>20)
)

// forwardingReader reads a pack and passes on only the bytes that have been consumed, so that nothing runs ahead of the scan.
type forwardingReader struct {
	from io.Reader
	to   io.Writer
	// buffer[:next] has been consumed but not passed on, and begins at offset passed in the pack.
	buffer []byte
	next   int
	passed int64
}

func (p *forwardingReader) offset() int64 { return p.passed + int64(p.next) }

// flush writes out what has been consumed.
func (p *forwardingReader) flush() error {
	_, err := p.to.Write(p.buffer[:p.next])
	p.passed = p.offset()
	p.buffer = p.buffer[:copy(p.buffer, p.buffer[p.next:])]
	p.next = 0
	return err
}

func (p *forwardingReader) fill() error {
	if p.next < len(p.buffer) {
		return nil
	}
	if err := p.flush(); err != nil {
		return err
	}
	n, err := io.ReadAtLeast(p.from, p.buffer[:cap(p.buffer)], 1)
	p.buffer = p.buffer[:n]
	return err
}

func (p *forwardingReader) Read(b []byte) (int, error) {
	err := p.fill()
	n := copy(b, p.buffer[p.next:])
	p.next += n
	return n, err
}

// ReadByte keeps zlib from reading past the end of an entry.
func (p *forwardingReader) ReadByte() (byte, error) {
	if p.next == len(p.buffer) {
		if err := p.fill(); err != nil {
			return 0, err
		}
	}
	p.next++
	return p.buffer[p.next-1], nil
}

// packScan finds the commits in a pack.
type packScan struct {
	*forwardingReader
	hash     crypto.Hash
	inflater io.ReadCloser
	// commits holds each commit by the offset of its entry, and room is how many more bytes it may take.
	commits map[int64][]byte
	room    uint64
	ids     []string
}

// passPack copies a pack but for its checksum, without which no host accepts it. It returns the ids of the pack's
// commits, and the checksum.
func passPack(to io.Writer, from io.Reader, hash crypto.Hash) (commits []string, checksum []byte, err error) {
	s := &packScan{
		forwardingReader: &forwardingReader{from: from, to: to, buffer: make([]byte, 0, 64<<10)},
		hash:             hash, commits: map[int64][]byte{}, room: maxCommitBytes,
	}
	var header struct {
		Magic            [4]byte
		Version, Entries uint32
	}
	if err := binary.Read(s, binary.BigEndian, &header); err != nil {
		return nil, nil, err
	}
	if string(header.Magic[:]) != "PACK" || header.Version != 2 {
		return nil, nil, errDamaged
	}
	for range header.Entries {
		if err := s.entry(); err != nil {
			return nil, nil, err
		}
	}
	if err := s.flush(); err != nil {
		return nil, nil, err
	}
	s.to = io.Discard
	checksum = make([]byte, hash.Size())
	_, err = io.ReadFull(s, checksum)
	return s.ids, checksum, err
}

func (s *packScan) entry() error {
	start := s.offset()
	first, err := s.ReadByte()
	var high uint64
	if first&0x80 != 0 {
		high, err = binary.ReadUvarint(s)
	}
	if err != nil {
		return err
	}
	kind, size := first>>4&7, high<<4|uint64(first&15)
	var base []byte
	isCommit := kind == typeCommit
	switch {
	case kind == typeOffsetDelta:
		distance, err := s.distance()
		if err != nil {
			return err
		}
		base, isCommit = s.commits[start-distance]
	case kind == typeRefDelta:
		return errors.New("its pack has a delta that names its base by id, and so could hide a commit: push with git itself")
	case kind == 0 || kind > typeTag || high >= 1<<48:
		return errDamaged
	}
	if !isCommit {
		return s.inflate(io.Discard, size)
	}
	if len(s.ids) == maxCommits || size > s.room {
		return errTooMany
	}
	var data bytes.Buffer
	if err := s.inflate(&data, size); err != nil {
		return err
	}
	commit := bytes.Clone(data.Bytes()) // without the buffer's spare room
	if kind == typeOffsetDelta {
		commit, err = patch(base, commit, s.room)
		if err != nil {
			return err
		}
	}
	sum := s.hash.New()
	fmt.Fprintf(sum, "commit %d\x00%s", len(commit), commit)
	s.commits[start] = commit
	s.room -= uint64(len(commit))
	s.ids = append(s.ids, hex.EncodeToString(sum.Sum(nil)))
	return nil
}

// distance reads how far before its delta a base lies.
func (s *packScan) distance() (int64, error) {
	for n := int64(0); n < 1<<48; n++ {
		b, err := s.ReadByte()
		n = n<<7 | int64(b&0x7f)
		if err != nil || b&0x80 == 0 {
			return n, err
		}
	}
	return 0, errDamaged
}

// inflate reads the data of an entry, which must have the size that its header gave.
func (s *packScan) inflate(to io.Writer, size uint64) (err error) {
	if s.inflater == nil {
		s.inflater, err = zlib.NewReader(s.forwardingReader)
	} else {
		err = s.inflater.(zlib.Resetter).Reset(s.forwardingReader, nil)
	}
	if err != nil {
		return err
	}
	n, err := io.Copy(to, io.LimitReader(s.inflater, int64(size)+1))
	if err == nil && uint64(n) != size {
		return errDamaged
	}
	return err
}

// patch applies a delta to its base, unless the result would have more than room bytes.
func patch(base, delta []byte, room uint64) ([]byte, error) {
	in := bytes.NewBuffer(delta)
	baseSize, baseErr := binary.ReadUvarint(in)
	size, err := binary.ReadUvarint(in)
	if baseErr != nil || err != nil || baseSize != uint64(len(base)) {
		return nil, errDamaged
	}
	if size > room {
		return nil, errTooMany
	}
	out := make([]byte, 0, size)
	for op, err := in.ReadByte(); err == nil; op, err = in.ReadByte() {
		part := instruction(op, in, base)
		if len(part) == 0 || len(part) > cap(out)-len(out) {
			return nil, errDamaged
		}
		out = append(out, part...)
	}
	if len(out) < cap(out) {
		return nil, errDamaged
	}
	return out, nil
}

// instruction returns the bytes that one step of a delta inserts or copies, or none if it is malformed.
func instruction(op byte, in *bytes.Buffer, base []byte) []byte {
	if op&0x80 == 0 {
		if int(op) > in.Len() {
			return nil
		}
		return in.Next(int(op))
	}
	// Each bit says whether a byte is present: four of the offset, then three of the length.
	var fields uint64
	for i := range 7 {
		if op>>i&1 != 0 {
			b, err := in.ReadByte()
			if err != nil {
				return nil
			}
			fields |= uint64(b) << (8 * i)
		}
	}
	offset, length := fields&(1<<32-1), cmp.Or(fields>>32, 1<<16)
	if offset+length > uint64(len(base)) {
		return nil
	}
	return base[offset : offset+length]
}
