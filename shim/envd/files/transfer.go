package files

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/envd/account"
)

const (
	// maxInMemory is how much of an upload waits in memory for the rest.
	maxInMemory = 1 << 20
	// copySize is the size of writes. Each one to the workspace is a round trip to the node.
	copySize = 256 << 10
)

// transfer makes a handler that acts as the user in the query, and writes its errors.
func transfer(serve func(http.ResponseWriter, *http.Request, *account.Account) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		user, err := account.Lookup(r.URL.Query().Get("username"))
		if err == nil {
			err = user.Do(func() error { return serve(w, r, user) })
		}
		if _, full := errors.AsType[fullError](err); full {
			envd.WriteStatus(w, http.StatusInsufficientStorage, err.Error())
		} else if err != nil {
			envd.WriteStatus(w, api.CodeOf(err).Status(), err.Error())
		}
	}
}

// openRegular opens a file, and refuses a directory, a device or a FIFO, on which a request could wait for ever.
func openRegular(path string, flags int) (*os.File, os.FileInfo, error) {
	f, err := os.OpenFile(path, flags|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0o666)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = syscall.EISDIR
	case !info.Mode().IsRegular():
		err = errors.New("it is not a regular file")
	default:
		return f, info, nil
	}
	f.Close()
	return nil, nil, err
}

func download(w http.ResponseWriter, r *http.Request, user *account.Account) error {
	path, err := named(user, r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	f, info, err := openRegular(path, os.O_RDONLY)
	if err != nil {
		return failure("read", path, err)
	}
	defer f.Close()
	// A browser must not run a sandbox's file as a page of the service.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": info.Name()}))
	switch whole := r.Header.Get("Range") == ""; {
	case whole && r.Header.Get("Accept-Encoding") == "gzip":
		// The SDKs accept several encodings by default, and only this one if their caller asks for compression.
		w.Header().Set("Content-Encoding", "gzip")
		compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
		if _, err = io.Copy(compressed, f); err == nil {
			err = compressed.Close()
		}
	case whole && info.Size() == 0:
		_, err = io.Copy(w, f) // files in /proc have content but no size
	default:
		http.ServeContent(inPieces{w}, r, "", info.ModTime(), f)
	}
	if err != nil {
		panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
	}
	return nil
}

// inPieces makes http.ServeContent send pieces of envd.PieceSize.
type inPieces struct{ http.ResponseWriter }

func (w inPieces) ReadFrom(r io.Reader) (int64, error) {
	buffer := envd.Buffers.Get()
	defer envd.Buffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{w.ResponseWriter}, r, buffer)
}

// written describes an uploaded file.
type written struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func upload(w http.ResponseWriter, r *http.Request, user *account.Account) error {
	body, err := decompress(r)
	if err != nil {
		return err
	}
	metadata := requestedMetadata(r.Header)
	var all []written
	save := func(name string, content io.Reader) error {
		path, err := named(user, cmp.Or(r.URL.Query().Get("path"), name))
		if err != nil {
			return err
		}
		if err := write(path, content); err != nil {
			return failure("write", path, err)
		}
		all = append(all, written{filepath.Base(path), "file", path, metadata})
		return failure("set the metadata of", path, writeMetadata(path, metadata))
	}
	if kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		err = eachFile(multipart.NewReader(body, params["boundary"]), save)
	} else {
		err = save("", body)
	}
	if err != nil {
		return err
	}
	envd.WriteJSON(w, http.StatusOK, all)
	return nil
}

func decompress(r *http.Request) (io.Reader, error) {
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return r.Body, nil
	case "gzip":
		body, err := gzip.NewReader(r.Body)
		if err != nil {
			return nil, api.Errorf(api.CodeInvalid, "cannot read the upload as gzip: %v", err)
		}
		return body, nil
	default:
		return nil, api.Errorf(api.CodeInvalid, "cannot read an upload in the encoding %q: send it plain, or with gzip", encoding)
	}
}

// formEscapes undoes what forms do to file names.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

func eachFile(form *multipart.Reader, save func(name string, content io.Reader) error) error {
	for {
		part, err := form.NextRawPart()
		if err == io.EOF { // a wrapped EOF means that the form was cut short
			return nil
		}
		if err != nil {
			return api.Errorf(api.CodeInvalid, "cannot read the upload's form: %v", err)
		}
		// Part.FileName would drop the directories.
		if _, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")); params["name"] == "file" {
			if err := save(formEscapes.Replace(params["filename"]), part); err != nil {
				return err
			}
		}
	}
}

// write writes a file in place, since the grant may allow no other name beside it. An upload that is cut short leaves
// no new file, and an old one as it was.
func write(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	f, _, err := openRegular(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if errors.Is(err, os.ErrExist) {
		return replace(path, content)
	}
	if err != nil {
		return err
	}
	if err := fill(f, content); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// replace receives all of content before it touches the file.
func replace(path string, content io.Reader) error {
	head, err := io.ReadAll(io.LimitReader(content, maxInMemory))
	if err != nil {
		return err
	}
	whole := io.Reader(bytes.NewReader(head))
	if len(head) == maxInMemory {
		rest, err := spool(content)
		if err != nil {
			return err
		}
		defer rest.Close()
		whole = io.MultiReader(whole, rest)
	}
	f, _, err := openRegular(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	return fill(f, whole)
}

// spool copies content to a temporary file without a name, and returns that, ready to be read.
func spool(content io.Reader) (*os.File, error) {
	f, err := os.CreateTemp("", "upload")
	if err != nil {
		return nil, api.WithHint(api.Errorf(api.CodeInvalid, "cannot keep a large upload until it is whole: %v", err), "remove the old file first")
	}
	if err = os.Remove(f.Name()); err == nil {
		_, err = io.Copy(f, content)
	}
	if err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// fill copies content to f in large writes, and closes f.
func fill(f *os.File, content io.Reader) error {
	// The wrapper hides ReadFrom, which would write each small piece as it arrives.
	buffered := bufio.NewWriterSize(struct{ io.Writer }{f}, copySize)
	_, err := io.Copy(buffered, content)
	return cmp.Or(err, buffered.Flush(), f.Close())
}
