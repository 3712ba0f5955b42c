package transfer

import (
	"context"
	"io"
	"os"

	"github.com/grantfs/grantfs/grantd/api"
)

// Send commits changes that the caller has worked out. open returns the local file whose bytes a change carries. If that
// no longer has the change's size, mode and time, the error is ErrChanged.
func (s *Session) Send(ctx context.Context, changes []api.Change, open func(path string) (*os.File, error)) error {
	_, err := s.commit(ctx, changes, nil, func(c api.Change, w io.Writer, buf []byte) error {
		f, err := open(c.Path)
		if err != nil {
			return err
		}
		defer f.Close()
		content := Content{file: f, was: api.Entry{Size: c.Size(), Attr: c.Attr}}
		return content.send(w, buf)
	})
	return err
}
