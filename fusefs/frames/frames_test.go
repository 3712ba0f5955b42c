package frames

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFaultLeavesNoTraceInTheLog(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(t, err)
	log, page := &File{File: file}, os.Getpagesize()
	defer log.Close()
	check(t, log.Append([]byte("a")))
	frame := make([]byte, log.Size)
	_, err = log.ReadAt(frame, 0)
	check(t, err)

	// A page beyond the file's end faults as one does for which the disk has no block. What gets into the page before it
	// would pass for frames after the next one.
	check(t, log.Truncate(int64(page)))
	body := append([]byte("x"), bytes.Repeat(frame, page/len(frame))...)
	if err := log.Append(body[:page-int(log.Size)-HeadSize]); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	check(t, log.Append([]byte("b")))

	var got []byte
	for r := io.NewSectionReader(log, 0, int64(page)); err == nil; {
		body, err = Read(r)
		if err == nil {
			got = append(got, body...)
		}
	}
	if string(got) != "ab" || !errors.Is(err, ErrEnd) {
		t.Errorf("read %q, and then %v", got, err)
	}
}
