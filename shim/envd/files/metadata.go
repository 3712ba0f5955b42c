package files

import (
	"net/http"
	"strings"

	"golang.org/x/sys/unix"
)

// A file's metadata arrives in headers, and is kept in extended attributes.
const (
	metadataHeader    = "x-metadata-"
	metadataAttribute = "user.e2b."
	maxMetadata       = 4096
)

func requestedMetadata(header http.Header) map[string]string {
	metadata := map[string]string{}
	for name, values := range header {
		if key, ok := strings.CutPrefix(strings.ToLower(name), metadataHeader); ok && key != "" {
			metadata[key] = values[0]
		}
	}
	return metadata
}

// readMetadata returns what it can read: a file system need not have extended attributes.
func readMetadata(path string) map[string]string {
	var names, value [maxMetadata]byte
	n, err := unix.Listxattr(path, names[:])
	if err != nil || n == 0 {
		return nil
	}
	metadata := map[string]string{}
	for name := range strings.SplitSeq(string(names[:n]), "\x00") {
		if key, ok := strings.CutPrefix(name, metadataAttribute); ok {
			if n, err := unix.Getxattr(path, name, value[:]); err == nil {
				metadata[key] = string(value[:n])
			}
		}
	}
	return metadata
}

// writeMetadata replaces all of a file's metadata.
func writeMetadata(path string, metadata map[string]string) error {
	for key := range readMetadata(path) {
		if err := unix.Removexattr(path, metadataAttribute+key); err != nil {
			return err
		}
	}
	for key, value := range metadata {
		if err := unix.Setxattr(path, metadataAttribute+key, []byte(value), 0); err != nil {
			return err
		}
	}
	return nil
}
