package search

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// maxLine is the longest line that is matched as one. A longer one is matched in pieces of this size.
	maxLine = 4 << 20
	// sniffBytes is how much of a file's start is searched for a NUL, which makes it binary, as it does for git.
	sniffBytes = 8000
)

// grep reports the lines of content that match, or for a binary file that there is one.
func grep(pattern *expression, file api.Range, content io.Reader, report func(api.Match) error) error {
	r := bufio.NewReaderSize(content, int(min(file.Size+1, maxLine)))
	start, err := r.Peek(int(min(file.Size, sniffBytes)))
	if err != nil {
		return err
	}
	found := api.Match{Path: file.Path, Version: file.Version, Binary: bytes.IndexByte(start, 0) >= 0}
	for number := 1; ; {
		line, err := r.ReadSlice('\n')
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		} else if len(line) == 0 {
			return nil
		}
		line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
		if found.Line != number && pattern.mayMatch(line) && pattern.Match(line) {
			if found.Binary {
				return report(found)
			}
			found.Line, found.Text = number, excerpt(pattern.Regexp, line)
			if err := report(found); err != nil {
				return err
			}
		}
		if err == nil {
			number++
		}
	}
}

// excerpt returns a matching line as text, or of a long one the part around the first match.
func excerpt(pattern *regexp.Regexp, line []byte) string {
	if len(line) > api.MaxMatchText {
		start := max(0, min(pattern.FindIndex(line)[0]-api.MaxMatchText/4, len(line)-api.MaxMatchText))
		line = line[start:][:api.MaxMatchText]
	}
	return strings.ToValidUTF8(string(line), "\uFFFD")
}
