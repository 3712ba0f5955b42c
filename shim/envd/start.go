package envd

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"

	"github.com/grantfs/grantfs/grantd/api"
)

// ReadStart returns the program and arguments of a request that starts a command; ok is false for any other request. It
// replaces the body by the one message that it read, so a server cannot find another there. If it fails, the request
// must not be passed on.
func ReadStart(r *http.Request) (args []string, ok bool, err error) {
	if path.Clean("/"+r.URL.Path) != ProcessStart {
		return nil, false, nil
	}
	var req StartRequest
	message, err := readMessage(r)
	if err == nil {
		err = jsonCodec.Unmarshal(message, &req)
	}
	if err != nil {
		return nil, false, api.Errorf(api.CodeInvalid, "cannot read the request to start a command: %v", err)
	}
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	r.Body, r.GetBody = io.NopCloser(bytes.NewReader(body)), nil
	r.ContentLength, r.TransferEncoding = int64(len(body)), nil
	r.Header.Del("Content-Length")
	return req.Process.Argv(), true, nil
}

var errTooLarge = fmt.Errorf("it is larger than %d MiB; pass long text as input or in a file", MaxMessage>>20)

// readMessage reads the first message of a Connect stream, which follows a byte of flags and four of length.
func readMessage(r *http.Request) ([]byte, error) {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/connect+json" || r.Body == nil {
		return nil, errors.New("it must be application/connect+json")
	}
	var head [5]byte
	if _, err := io.ReadFull(r.Body, head[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > MaxMessage {
		return nil, errTooLarge
	}
	from := io.LimitReader(r.Body, int64(size))
	switch flags := head[0]; {
	case flags == 1 && r.Header.Get("Connect-Content-Encoding") == "gzip":
		var err error
		if from, err = gzip.NewReader(from); err != nil {
			return nil, err
		}
	case flags != 0:
		return nil, errors.New("it must be plain, or compressed with gzip")
	}
	message, err := io.ReadAll(io.LimitReader(from, MaxMessage+1))
	if len(message) > MaxMessage {
		return nil, errTooLarge
	}
	return message, err
}
