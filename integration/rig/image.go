package rig

import (
	"archive/tar"
	"bytes"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/integration/ociimage"
)

// Image describes an image of busybox, with the users root and agent (1000).
type Image struct {
	// Name is a plain word.
	Name string
	// Config gets a PATH, and sh as its command unless it has a command or an entry point.
	Config oci.ImageConfig
	// Files are added as executables, by their paths without the leading slash.
	Files map[string]string
	// Login, as USER:PASSWORD, is what a Registry asks for.
	Login string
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
	layout := ociimage.NewLayout()
	layout.Name(ref, r.assemble(layout, image))
	archive := filepath.Join(r.Dir, image.Name+".tar")
	r.Check(layout.Save(archive))
	r.Ctr("images", "import", archive).OK()
	r.images[ref] = true
	return ref
}

// Debian makes available an image with curl, git, python3-venv, npm, make, gcc, sqlite3 and rsync, and returns its reference.
func (r *Rig) Debian() string {
	r.t.Helper()
	return r.Prepared("debian")
}

// Prepared makes an image of a root file system that integration/tools/install.sh has built, and returns its reference.
// To spare each test the unpacking, it imports a small image and mounts that file system over the image's snapshot.
func (r *Rig) Prepared(name string) string {
	r.t.Helper()
	ref := r.Import(Image{Name: name, Files: map[string]string{"stand-in-" + name: ""}})
	markers, err := filepath.Glob("/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs/stand-in-" + name)
	r.Check(err)
	for _, marker := range markers {
		r.Bind(cacheDir+"/"+name, filepath.Dir(marker))
		r.Check(unix.Mount("", filepath.Dir(marker), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	}
	return ref
}

// Registry serves an image from a registry on loopback, over plain HTTP, and returns its reference there.
func (r *Rig) Registry(image Image) string {
	r.t.Helper()
	r.needContainerd()
	layout := ociimage.NewLayout()
	manifest := r.assemble(layout, image)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v2/{$}", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /v2/"+image.Name+"/{kind}/{id}", func(w http.ResponseWriter, req *http.Request) {
		id := digest.Digest(req.PathValue("id"))
		if id == "latest" {
			id = manifest.Digest
		}
		blob, ok := layout.Blobs[id]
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
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if user, password, _ := req.BasicAuth(); image.Login != "" && user+":"+password != image.Login {
			w.Header().Set("WWW-Authenticate", `Basic realm="rig"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, req)
	}))
	r.t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/" + image.Name + ":latest"
}

// ReleaseImages makes grantfs/grantd and grantfs/node from the binaries under test, as `make dist` does from those of a
// release. It returns the path of their archive, for `ctr images import`.
func (r *Rig) ReleaseImages(tag string) string {
	r.t.Helper()
	program, err := exec.LookPath("grantfs")
	r.Check(err)
	archive := filepath.Join(r.Dir, "release.tar")
	r.Check(ociimage.Release(archive, tag, map[string]string{runtime.GOARCH: filepath.Dir(program)}))
	return archive
}

// assemble adds an image for this machine to a layout and returns its manifest.
func (r *Rig) assemble(layout *ociimage.Layout, image Image) oci.Descriptor {
	const busybox = distroDir + "/bin/busybox"
	return r.addImage(layout, runtime.GOARCH, image, busybox, r.Command(busybox, "--list").Run().OK())
}

// addImage is assemble for any architecture, given the path of a busybox and its list of applets.
func (r *Rig) addImage(layout *ociimage.Layout, arch string, image Image, busybox, applets string) oci.Descriptor {
	config := image.Config
	config.Env = append([]string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}, config.Env...)
	if config.Cmd == nil && config.Entrypoint == nil {
		config.Cmd = []string{"sh"}
	}
	manifest, err := layout.AddImage(arch, config, r.busyboxFiles(busybox, applets, image.Files))
	r.Check(err)
	return manifest
}

func (r *Rig) busyboxFiles(busybox, applets string, extra map[string]string) []ociimage.File {
	files := []ociimage.File{
		ociimage.Dir("tmp", 0o1777),
		ociimage.Dir("root", 0o700),
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: "home/agent", Mode: 0o755, Uid: 1000, Gid: 1000}},
	}
	for applet := range strings.FieldsSeq(applets) {
		if applet != "busybox" {
			link := tar.Header{Typeflag: tar.TypeSymlink, Name: path.Join("bin", applet), Linkname: "busybox", Mode: 0o777}
			files = append(files, ociimage.File{Header: link})
		}
	}
	texts := map[string]string{
		"bin/busybox": r.ReadFile(busybox),
		"etc/passwd":  "root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n",
		"etc/group":   "root:x:0:\nagent:x:1000:\n",
	}
	maps.Copy(texts, extra)
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		files = append(files, ociimage.Regular(name, 0o755, []byte(texts[name])))
	}
	return files
}
