package spool

import (
	"math/bits"
	"sync"
)

// Buffer is memory that has to be released.
type Buffer struct {
	Data    []byte
	Release func()
}

// unused has a sync.Pool of *[]byte for each power of two. Reads and writes share them, so that neither's lie idle beside
// the other's.
var unused [bits.UintSize]sync.Pool

// Allocate returns a buffer of size bytes, of any content, once reserve has made room for the memory that it takes.
func Allocate(size int64, reserve func(size int64) (release func(), err error)) (Buffer, error) {
	class := bits.Len64(uint64(max(size, 1) - 1))
	release, err := reserve(1 << class)
	if err != nil {
		return Buffer{}, err
	}
	room, ok := unused[class].Get().(*[]byte)
	if !ok {
		room = new(make([]byte, 1<<class))
	}
	return Buffer{Data: (*room)[:size], Release: func() {
		unused[class].Put(room)
		release()
	}}, nil
}
