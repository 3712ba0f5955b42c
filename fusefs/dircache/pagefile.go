package dircache

import (
	"bytes"
	"encoding/gob"
	"math/bits"
	"os"
)

// pageFile keeps pages in a file with no name, which it makes on first use. Each takes a block whose size is a power of
// two, so that a freed block fits another page.
type pageFile struct {
	dir  string
	file *os.File
	end  int64
	free [bits.UintSize][]int64
}

// block says where a page is. If the disk would not take it, it is in unwritten.
type block struct {
	offset    int64
	size      int
	unwritten []byte
}

func (b block) class() int { return bits.Len(uint(b.size - 1)) }

func (f *pageFile) put(entries []pagedEntry) block {
	var data bytes.Buffer
	_ = gob.NewEncoder(&data).Encode(entries) // fails only for a type that gob does not know
	b := block{size: data.Len()}
	if free := f.free[b.class()]; len(free) > 0 {
		b.offset, f.free[b.class()] = free[len(free)-1], free[:len(free)-1]
	} else {
		b.offset = f.end
		f.end += 1 << b.class()
	}
	if f.write(data.Bytes(), b.offset) != nil {
		b.unwritten = data.Bytes()
	}
	return b
}

func (f *pageFile) write(data []byte, offset int64) error {
	if f.file == nil {
		file, err := os.CreateTemp(f.dir, "pages")
		if err != nil {
			return err
		}
		f.file = file
		_ = os.Remove(file.Name()) // otherwise it goes with the directory
	}
	_, err := f.file.WriteAt(data, offset)
	return err
}

// take returns a page and frees its block.
func (f *pageFile) take(b block) (entries []pagedEntry, _ error) {
	data := b.unwritten
	if data == nil {
		data = make([]byte, b.size)
		if _, err := f.file.ReadAt(data, b.offset); err != nil {
			return nil, err
		}
	}
	f.free[b.class()] = append(f.free[b.class()], b.offset)
	err := gob.NewDecoder(bytes.NewReader(data)).Decode(&entries)
	return entries, err
}
