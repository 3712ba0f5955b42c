package receipt

import (
	"bytes"
	"fmt"
	"io"
	"os"
)

// maxInMemory is the longest text that Spool keeps without a file.
const maxInMemory = 1 << 20

// Spooled is a Stream that has its own copy of the text. It must be closed.
type Spooled struct {
	*Stream
	text spool
}

// Spool keeps what write writes, and opens that as a receipt. A long one goes to a file with no name in dir, or in the
// temporary directory if dir is "".
func Spool(dir string, write func(io.Writer) error) (*Spooled, error) {
	s := &Spooled{text: spool{dir: dir}}
	err := write(&s.text)
	if err == nil {
		s.Stream, err = Open(s.Text())
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Text returns a new reader of the receipt as it was written.
func (s *Spooled) Text() *io.SectionReader {
	if s.text.file != nil {
		return io.NewSectionReader(s.text.file, 0, s.text.size)
	}
	return io.NewSectionReader(bytes.NewReader(s.text.short), 0, s.text.size)
}

// Close frees the text.
func (s *Spooled) Close() {
	if s.text.file != nil {
		_ = s.text.file.Close() // it has no name, and nothing in it is needed
	}
}

type spool struct {
	dir   string
	size  int64
	short []byte
	file  *os.File
}

func (s *spool) Write(p []byte) (int, error) {
	s.size += int64(len(p))
	if s.size <= maxInMemory {
		s.short = append(s.short, p...)
		return len(p), nil
	}
	err := s.moveToFile()
	if err == nil {
		_, err = s.file.Write(p)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot keep a long receipt on disk: %w", err)
	}
	return len(p), nil
}

func (s *spool) moveToFile() (err error) {
	if s.file != nil {
		return nil
	}
	s.file, err = os.CreateTemp(s.dir, "grantfs-receipt-")
	if err == nil {
		err = os.Remove(s.file.Name())
	}
	if err == nil {
		_, err = s.file.Write(s.short)
	}
	s.short = nil
	return err
}
