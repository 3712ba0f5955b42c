package git

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// maxMessage bounds the memory that a commit from a sandbox can take.
const maxMessage = 64 << 20

// Commit is a commit as fast-export describes it, which is without signatures.
type Commit struct {
	ID      string
	Parents []string
	// Author and Committer are NAME <EMAIL> SECONDS ZONE.
	Author, Committer string
	Encoding, Message string
	// Changes are against the first parent.
	Changes []Change
}

// Change gives a path a new entry, or with the zero Entry deletes it.
type Change struct {
	Path string
	Entry
}

// Export passes each the commits that revisions select, parents first. It passes over a revision that does not exist.
func (r Repo) Export(ctx context.Context, revisions []string, each func(Commit) error) error {
	args := []string{"fast-export", "--no-data", "--show-original-ids", "--reference-excluded-parents", "--reencode=no", "--ignore-missing"}
	return r.read(ctx, func(in *bufio.Reader) error {
		stream := exportStream{in: in, marks: map[string]string{}}
		for {
			line, err := stream.line()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if !strings.HasPrefix(line, "commit ") {
				continue
			}
			commit, err := stream.commit()
			if err != nil {
				return err
			}
			if err := each(commit); err != nil {
				return err
			}
		}
	}, append(args, revisions...)...)
}

type exportStream struct {
	in *bufio.Reader
	// marks holds the ids of the commits so far, by the names that the stream has for them.
	marks map[string]string
}

func (s *exportStream) line() (string, error) {
	line, err := s.in.ReadString('\n')
	return strings.TrimSuffix(line, "\n"), err
}

// commit reads up to the empty line that ends a commit.
func (s *exportStream) commit() (c Commit, err error) {
	var mark string
	for {
		line, err := s.line()
		if err != nil || line == "" {
			return c, err
		}
		switch key, value, _ := strings.Cut(line, " "); key {
		case "mark":
			mark = value
		case "original-oid":
			c.ID, s.marks[mark] = value, value
		case "author":
			c.Author = value
		case "committer":
			c.Committer = value
		case "encoding":
			c.Encoding = value
		case "data":
			c.Message, err = s.data(value)
		case "from", "merge":
			if id, marked := s.marks[value]; marked {
				value = id
			}
			c.Parents = append(c.Parents, value)
		case "M", "D":
			var change Change
			change, err = parseChange(key == "M", value)
			c.Changes = append(c.Changes, change)
		default:
			err = fmt.Errorf("git fast-export printed %.80q", line)
		}
		if err != nil {
			return c, fmt.Errorf("cannot read commit %s: %w", c.ID, err)
		}
	}
}

func (s *exportStream) data(size string) (string, error) {
	n, err := strconv.Atoi(size)
	if err != nil || n < 0 || n > maxMessage {
		return "", fmt.Errorf("its message has %s bytes", size)
	}
	data := make([]byte, n)
	_, err = io.ReadFull(s.in, data)
	return string(data), err
}

func parseChange(hasEntry bool, text string) (c Change, err error) {
	if hasEntry {
		c.Mode, text, _ = strings.Cut(text, " ")
		c.ID, text, _ = strings.Cut(text, " ")
	}
	c.Path = text
	if strings.HasPrefix(text, `"`) {
		c.Path, err = strconv.Unquote(text)
	}
	return c, err
}
