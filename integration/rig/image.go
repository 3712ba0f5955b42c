package rig

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"
)

// Image describes an image of busybox, with the users root and agent (1000).
type Image struct {
	// Name is a plain word.
	Name string
	// Config gets a PATH, and sh as its command unless it has a command or an entry point.
	Config oci.ImageConfig
	// Files are added as executables, by their paths without the leading slash.
	Files map[string]string
}

// Busybox makes the plain busybox image available and returns its reference.
func (r *Rig) Busybox() string {
	r.t.Helper()
	return r.Import(Image{Name: "busybox"})
}

// Import makes an image available to containerd and returns its reference.
func (r *Rig) Import(image Image) string {
	r.t.Helper()
	ref := "localhost/" + image.Name + ":latest"
	if r.images[ref] {
		return ref
	}
	blobs, manifest := r.assemble(image)
	manifest.Annotations = map[string]string{"io.containerd.image.name": ref}
	files := map[string][]byte{
		oci.ImageLayoutFile: r.marshal(oci.ImageLayout{Version: oci.ImageLayoutVersion}),
		oci.ImageIndexFile:  r.marshal(oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: []oci.Descriptor{manifest}}),
	}
	for id, blob := range blobs {
		files["blobs/sha256/"+id.Encoded()] = blob
	}
	archive := filepath.Join(r.Dir, image.Name+".tar")
	r.Check(os.WriteFile(archive, r.tarball(nil, files), 0o600))
	r.Ctr("images", "import", archive).OK()
	r.images[ref] = true
	return ref
}

// Debian makes available an image with curl, git, python3-venv, npm, make, gcc, sqlite3 and rsync, and returns its
// reference. To spare each test the unpacking of half a gigabyte, it imports a small image and mounts the prepared root
// file system over that image's snapshot.
func (r *Rig) Debian() string {
	r.t.Helper()
	ref := r.Import(Image{Name: "debian", Files: map[string]string{"stand-in": ""}})
	markers, err := filepath.Glob("/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs/stand-in")
	r.Check(err)
	for _, marker := range markers {
		r.Bind(cacheDir+"/debian", filepath.Dir(marker))
		r.Check(unix.Mount("", filepath.Dir(marker), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	}
	return ref
}

// Registry serves an image from a registry on loopback, over plain HTTP, and returns its reference there.
func (r *Rig) Registry(image Image) string {
	r.t.Helper()
	r.needContainerd()
	blobs, manifest := r.assemble(image)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v2/{$}", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /v2/"+image.Name+"/{kind}/{id}", func(w http.ResponseWriter, req *http.Request) {
		id := digest.Digest(req.PathValue("id"))
		if id == "latest" {
			id = manifest.Digest
		}
		blob, ok := blobs[id]
		if !ok {
			http.NotFound(w, req)
			return
		}
		if id == manifest.Digest {
			w.Header().Set("Content-Type", manifest.MediaType)
		}
		w.Header().Set("Docker-Content-Digest", id.String())
		http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(blob))
	})
	server := httptest.NewServer(mux)
	r.t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/" + image.Name + ":latest"
}

// assemble returns an image's blobs and the descriptor of its manifest.
func (r *Rig) assemble(image Image) (map[digest.Digest][]byte, oci.Descriptor) {
	blobs := map[digest.Digest][]byte{}
	add := func(mediaType string, blob []byte) oci.Descriptor {
		id := digest.FromBytes(blob)
		blobs[id] = blob
		return oci.Descriptor{MediaType: mediaType, Digest: id, Size: int64(len(blob))}
	}
	config := image.Config
	config.Env = append([]string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}, config.Env...)
	if config.Cmd == nil && config.Entrypoint == nil {
		config.Cmd = []string{"sh"}
	}
	layer := add(oci.MediaTypeImageLayer, r.busyboxLayer(image.Files))
	manifest := oci.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: oci.MediaTypeImageManifest,
		Layers:    []oci.Descriptor{layer},
		Config: add(oci.MediaTypeImageConfig, r.marshal(oci.Image{
			Platform: oci.Platform{OS: "linux", Architecture: runtime.GOARCH},
			Config:   config,
			RootFS:   oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer.Digest}},
		})),
	}
	return blobs, add(oci.MediaTypeImageManifest, r.marshal(manifest))
}

func (r *Rig) busyboxLayer(extra map[string]string) []byte {
	const busybox = distroDir + "/bin/busybox"
	headers := []tar.Header{
		{Typeflag: tar.TypeDir, Name: "tmp", Mode: 0o1777},
		{Typeflag: tar.TypeDir, Name: "root", Mode: 0o700},
		{Typeflag: tar.TypeDir, Name: "home/agent", Mode: 0o755, Uid: 1000, Gid: 1000},
	}
	for applet := range strings.FieldsSeq(r.Command(busybox, "--list").Run().OK()) {
		if applet != "busybox" {
			headers = append(headers, tar.Header{Typeflag: tar.TypeSymlink, Name: path.Join("bin", applet), Linkname: "busybox", Mode: 0o777})
		}
	}
	files := map[string][]byte{
		"bin/busybox": []byte(r.ReadFile(busybox)),
		"etc/passwd":  []byte("root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n"),
		"etc/group":   []byte("root:x:0:\nagent:x:1000:\n"),
	}
	for name, text := range extra {
		files[name] = []byte(text)
	}
	return r.tarball(headers, files)
}

// tarball archives entries that have no content, and then files.
func (r *Rig) tarball(entries []tar.Header, files map[string][]byte) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range entries {
		r.Check(w.WriteHeader(&header))
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		r.Check(w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))}))
		_, err := w.Write(files[name])
		r.Check(err)
	}
	r.Check(w.Close())
	return out.Bytes()
}

func (r *Rig) marshal(document any) []byte {
	data, err := json.Marshal(document)
	r.Check(err)
	return data
}
