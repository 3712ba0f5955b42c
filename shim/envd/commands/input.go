package commands

import (
	"context"
	"os"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// endOfFile is the character that ends input at a terminal.
const endOfFile = 4

// input writes to a command's pipe or terminal, one request at a time.
type input struct {
	// file is nil if the command has no input.
	file     *os.File
	terminal bool
	// turn is a lock that a cancelled request can stop waiting for. It guards the rest.
	turn chan struct{}
	// offset counts the bytes of requests that had an offset.
	offset  int64
	midLine bool
}

var errNoInput = &api.Error{
	Code: api.CodeConflict, Message: "the command's input is closed", Hint: "to send input, start the command with stdin set to true",
}

func (in *input) locked(ctx context.Context, do func() error) error {
	if in.file == nil {
		return errNoInput
	}
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// write waits until the command has room for data. With an offset, it leaves out what an earlier try has written.
func (in *input) write(ctx context.Context, data []byte, offset *int64) error {
	return in.locked(ctx, func() error {
		if offset == nil {
			_, err := in.put(ctx, data)
			return err
		}
		if *offset < 0 || *offset > in.offset {
			return api.Errorf(api.CodeInvalid, "input at byte %d does not follow the %d bytes so far", *offset, in.offset)
		}
		n, err := in.put(ctx, data[min(in.offset-*offset, int64(len(data))):])
		in.offset += int64(n)
		return err
	})
}

func (in *input) put(ctx context.Context, data []byte) (int, error) {
	// Setting a deadline fails only on a closed file, and then so does the write.
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = in.file.SetWriteDeadline(time.Now())
		close(interrupted)
	})
	n, err := in.file.Write(data)
	if n > 0 {
		in.midLine = data[n-1] != '\n' && data[n-1] != '\r'
	}
	if !stop() {
		<-interrupted
		_ = in.file.SetWriteDeadline(time.Time{})
		return n, ctx.Err()
	}
	if err != nil {
		return n, errNoInput
	}
	return n, nil
}

// close ends the input. A terminal stays open, and gets what a person would type.
func (in *input) close(ctx context.Context) error {
	return in.locked(ctx, func() error {
		if !in.terminal {
			_ = in.file.Close() // it may be closed already
			return nil
		}
		keys := []byte{endOfFile}
		if in.midLine {
			keys = append(keys, endOfFile) // the first only sends the line
		}
		_, err := in.put(ctx, keys)
		return err
	})
}
