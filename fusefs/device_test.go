package fusefs

import (
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestPartOfAPageIsPreloadedOnlyWhereTheKernelClearsTheRest(t *testing.T) {
	page := os.Getpagesize()
	for _, c := range []struct {
		release Release
		size    int
		want    bool
	}{
		{"6.1.0-18-amd64", 100, false},
		{"6.8.0-31-generic", page + 1, false},
		{"6.1.0-18-amd64", page, true},
		{"6.12.57+deb13-amd64", 100, true},
		{"7.0.1", 100, true},
	} {
		var pipe [2]int
		if err := unix.Pipe(pipe[:]); err != nil {
			t.Fatal(err)
		}
		d, kernel := newDevice(pipe[1], c.release), os.NewFile(uintptr(pipe[0]), "kernel")
		d.Preload(2, c.size, func([]byte) bool { return true })
		_ = d.file.Close()
		sent, err := io.ReadAll(kernel)
		_ = kernel.Close()
		if err != nil || len(sent) > c.size != c.want {
			t.Errorf("for a file of %d bytes, Linux %s was sent %d: %v", c.size, c.release, len(sent), err)
		}
	}
}
