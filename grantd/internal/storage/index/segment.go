package index

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// A segment is the magic, the length of the table as a big-endian 32-bit number, the table and the blocks. The table
// and each block are a JSON array in a zstd frame.
const (
	magic      = "GFSIDX01"
	headerSize = len(magic) + 4
	// blockBytes is the JSON in one block: enough to compress well, and little to decode for one directory.
	blockBytes = 64 << 10
	// maxDecoded keeps a damaged segment from exhausting memory.
	maxDecoded = 64 << 20
)

var (
	errFormat = errors.New("it is not in format " + magic)

	// These fail only on bad options.
	compressor, _   = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(2*blockBytes))
	decompressor, _ = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxDecoded))
)

// block is a table's entry for a stretch of records. The records of one key are never split between two blocks.
type block struct {
	First string `json:"first"`
	Size  int64  `json:"size"`
	start int64
}

func (b block) end() int64 { return b.start + b.Size }

// builder makes a segment from records that come in order.
type builder struct {
	table   []block
	body    []byte
	open    []byte
	lastKey string
}

func (b *builder) add(r record) {
	if len(b.open) >= blockBytes && r.Key != b.lastKey {
		b.endBlock()
	}
	separator := byte(',')
	if len(b.open) == 0 {
		b.table = append(b.table, block{First: r.Key})
		separator = '['
	}
	text, _ := json.Marshal(&r) // strings and integers cannot fail
	b.open = append(append(b.open, separator), text...)
	b.lastKey = r.Key
}

func (b *builder) endBlock() {
	start := len(b.body)
	b.body = compressor.EncodeAll(append(b.open, ']'), b.body)
	b.table[len(b.table)-1].Size = int64(len(b.body) - start)
	b.open = b.open[:0]
}

func (b *builder) finish() []byte {
	if len(b.open) > 0 {
		b.endBlock()
	}
	text, _ := json.Marshal(b.table) // strings and integers cannot fail
	table := compressor.EncodeAll(text, nil)
	head := append(binary.BigEndian.AppendUint32([]byte(magic), uint32(len(table))), table...)
	return slices.Insert(b.body, 0, head...) // in place, if the body has room
}

// encodeSegment sorts records and returns them as a segment.
func encodeSegment(records []record) []byte {
	slices.SortFunc(records, compareRecords)
	var b builder
	for _, r := range records {
		b.add(r)
	}
	return b.finish()
}

// table says where a segment's blocks are.
type table struct {
	blocks []block
	// head is the start of the segment, which came with the table. For a small segment that is all of it.
	head []byte
}

// tableEnd returns how many bytes decodeTable needs of a segment of that size.
func tableEnd(head []byte, size int64) (int64, error) {
	if len(head) < headerSize || !bytes.HasPrefix(head, []byte(magic)) {
		return 0, errFormat
	}
	end := int64(headerSize) + int64(binary.BigEndian.Uint32(head[len(magic):]))
	if end > min(size, maxDecoded) {
		return 0, errFormat
	}
	return end, nil
}

func decodeTable(head []byte, size int64) (*table, error) {
	end, err := tableEnd(head, size)
	if err != nil {
		return nil, err
	}
	blocks, _, err := decodeArray[block](head[headerSize:end])
	if err != nil {
		return nil, err
	}
	for i := range blocks {
		if blocks[i].Size <= 0 || blocks[i].Size > min(size-end, maxDecoded) {
			return nil, errFormat
		}
		blocks[i].start = end
		end = blocks[i].end()
	}
	return &table{blocks, head}, nil
}

// decodeArray also returns the length of the JSON, which is about what the result takes in memory.
func decodeArray[T block | record](frame []byte) (items []T, length int, err error) {
	text, err := decompressor.DecodeAll(frame, nil)
	if err == nil {
		err = json.Unmarshal(text, &items)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", errFormat, err)
	}
	return items, len(text), nil
}
