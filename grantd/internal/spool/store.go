package spool

// Store is a spool of grantd's own, to which pieces are added and from which they are read back in any order. It is not
// safe for concurrent use.
type Store struct {
	file file
	size int64
}

// NewStore returns an empty store, which must be closed.
func (d *Disk) NewStore() *Store { return &Store{file: file{disk: d}} }

// Add returns the offset at which it has put data.
func (s *Store) Add(data []byte) (offset int64, err error) {
	offset = s.size
	s.size += int64(len(data))
	return offset, s.file.store(data, offset)
}

// ReadAt reads what has been added.
func (s *Store) ReadAt(p []byte, offset int64) (int, error) { return s.file.ReadAt(p, offset) }

// Close frees the store's room.
func (s *Store) Close() { s.file.close() }
