package run

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// A capture's private state is not a file of the workspace, so it waits beside the staging area and is sent by itself.

func (j *captureJob) privatePath() string { return j.dir + ".private" }

func (j *captureJob) stagePrivate(content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(j.dir), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(j.privatePath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, progressReader{content, &j.progress})
	return errors.Join(err, file.Close())
}

// sendPrivate gives up on state that a power cut has damaged, and says so in the log.
func (j *captureJob) sendPrivate(ctx context.Context) error {
	if j.Private == nil {
		return nil
	}
	state := api.PrivateState{Container: j.Name, Size: j.Private.Size, SHA256: strings.TrimPrefix(j.Private.Digest, "sha256:")}
	sent := int64(0)
	err := api.Retry(ctx, func() error {
		file, err := os.Open(j.privatePath())
		if err != nil {
			return err
		}
		defer file.Close()
		// Bytes that a retry repeats do not count as progress.
		body := io.MultiReader(io.LimitReader(file, sent), progressReader{file, &j.progress})
		err = j.client.KeepPrivate(ctx, state, body)
		at, _ := file.Seek(0, io.SeekCurrent) // if this fails, a retry merely counts as progress
		sent = max(sent, at)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) || api.CodeOf(err) == api.CodeInvalid {
		return j.log.Append(receipt.Event{Kind: receipt.Skipped, Path: "/", Reason: "the private state could not be kept: " + err.Error()})
	}
	return err
}

// progressReader counts each read as progress.
type progressReader struct {
	io.Reader
	progress *progress
}

func (p progressReader) Read(buf []byte) (int, error) {
	n, err := p.Reader.Read(buf)
	if n > 0 {
		p.progress.note()
	}
	return n, err
}
