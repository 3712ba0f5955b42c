package api

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// Line is one line of a streamed JSON reply. The last line has End or Error, so that a truncated stream cannot be
// mistaken for a whole one.
type Line[T any] struct {
	Item  *T     `json:"item,omitempty"`
	Error *Error `json:"error,omitempty"`
	End   bool   `json:"end,omitempty"`
}

// readLines passes each item of a streamed reply to each.
func readLines[T any](resp *http.Response, each func(T) error) error {
	defer resp.Body.Close()
	dec := json.NewDecoder(resp.Body)
	for {
		var line Line[T]
		if err := dec.Decode(&line); err != nil {
			return cutShort(err)
		}
		switch {
		case line.Error != nil:
			return line.Error
		case line.End:
			_, _ = io.Copy(io.Discard, resp.Body) // lets the connection be used again
			return nil
		case line.Item != nil:
			if err := each(*line.Item); err != nil {
				return err
			}
		}
	}
}

// The reply to a read is one frame for each range, in any order: the range's index and the payload's length as
// big-endian 32-bit numbers, a byte that is 1 if the payload is an Error in JSON, and the payload.
const frameHeader = 9

// WriteFrame writes the answer to one range: its bytes, or failure if that is not nil.
func WriteFrame(w io.Writer, index int, data []byte, failure *Error) error {
	var head [frameHeader]byte
	if failure != nil {
		var err error
		data, err = json.Marshal(failure)
		if err != nil {
			return err
		}
		head[8] = 1
	}
	binary.BigEndian.PutUint32(head[0:], uint32(index))
	binary.BigEndian.PutUint32(head[4:], uint32(len(data)))
	if _, err := w.Write(head[:]); err != nil {
		return err
	}
	_, err := w.Write(data)
	return err
}

func readFrames(resp *http.Response, ranges []Range, buf []byte, each func(index int, data []byte, failure error) error) error {
	defer resp.Body.Close()
	r := bufio.NewReaderSize(resp.Body, 64<<10)
	for range ranges {
		var head [frameHeader]byte
		if _, err := io.ReadFull(r, head[:]); err != nil {
			return cutShort(err)
		}
		index, size := int(binary.BigEndian.Uint32(head[0:])), int(binary.BigEndian.Uint32(head[4:]))
		failed := head[8] == 1
		if index >= len(ranges) || size > MaxRangeSize || !failed && int64(size) != ranges[index].Size {
			return fmt.Errorf("grantd sent %d bytes for range %d, which does not fit the request", size, index)
		}
		if cap(buf) < size {
			buf = make([]byte, size)
		}
		data := buf[:size]
		if _, err := io.ReadFull(r, data); err != nil {
			return cutShort(err)
		}
		var failure error
		if failed {
			e := new(Error)
			if err := json.Unmarshal(data, e); err != nil {
				return err
			}
			data, failure = nil, e
		}
		if err := each(index, data, failure); err != nil {
			return err
		}
	}
	_, _ = io.Copy(io.Discard, r) // lets the connection be used again
	return nil
}
