package audit

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/grantfs/grantfs/fusefs/frames"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// The file has a frame for each event, whose first byte names its format. Events are numbered by their position.
const (
	// formatJSON begins an event in JSON.
	formatJSON = '{'
	// formatRead is a quicker encoding for reads, of which a scan logs thousands while it waits: a time, a size, a path,
	// NUL and a version.
	formatRead = 1
)

var order = binary.LittleEndian

type logFile struct {
	frames.File
	frame []byte
}

func (f *logFile) append(e receipt.Event, now time.Time) error {
	frame := f.frame[:0]
	if e == (receipt.Event{Kind: receipt.Read, Path: e.Path, Version: e.Version, Size: e.Size}) {
		frame = order.AppendUint64(append(frame, formatRead), uint64(now.UnixNano()))
		frame = order.AppendUint64(frame, uint64(e.Size))
		frame = append(append(append(frame, e.Path...), 0), e.Version...)
	} else {
		e.Time = now.UTC()
		text, err := json.Marshal(e)
		if err != nil {
			return err
		}
		frame = append(frame, text...)
	}
	f.frame = frame
	return f.Append(frame)
}

// cursor is a position between two events.
type cursor struct{ offset, seq int64 }

// next reads the event at c, which must be r's position, and moves c past it.
func (c *cursor) next(r io.Reader) (receipt.Event, error) {
	var e receipt.Event
	body, err := frames.Read(r)
	switch {
	case err != nil:
		return e, err
	case body[0] == formatJSON:
		err = json.Unmarshal(body, &e)
	case body[0] == formatRead && len(body) > 17:
		path, version, _ := bytes.Cut(body[17:], []byte{0})
		e = receipt.Event{
			Kind: receipt.Read, Time: time.Unix(0, int64(order.Uint64(body[1:]))).UTC(), Size: int64(order.Uint64(body[9:])),
			Path: string(path), Version: string(version),
		}
	default:
		err = fmt.Errorf("an event has format %d, which this grantfs does not read", body[0])
	}
	c.offset, c.seq = c.offset+int64(frames.HeadSize+len(body)), c.seq+1
	e.Witness, e.Seq = receipt.Node, c.seq
	return e, err
}
