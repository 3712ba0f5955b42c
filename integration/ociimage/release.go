package ociimage

import (
	"encoding/pem"
	"maps"
	"os"
	"path/filepath"
	"slices"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// recipe is an image of a release. It has no shell and no library.
type recipe struct {
	name string
	// programs go in /usr/bin. The first is the entry point.
	programs []string
	args     []string
	files    []File
}

// Release writes one archive with the images grantfs/grantd and grantfs/node, each under tag and under "latest". bins
// has the directory of the programs for each architecture.
func Release(archive, tag string, bins map[string]string) error {
	layout := NewLayout()
	for _, r := range []recipe{
		{"grantd", []string{"grantd", "grantfs"}, []string{"serve"}, []File{Dir("tmp", 0o1777), certificates()}},
		{"node", []string{"containerd-shim-grantfs-v1", "grantfs"}, nil, nil},
	} {
		var manifests []oci.Descriptor
		for _, arch := range slices.Sorted(maps.Keys(bins)) {
			manifest, err := r.build(layout, tag, arch, bins[arch])
			if err != nil {
				return err
			}
			manifests = append(manifests, manifest)
		}
		image := layout.AddIndex(manifests)
		layout.Name("docker.io/grantfs/"+r.name+":"+tag, image)
		if tag != "latest" {
			layout.Name("docker.io/grantfs/"+r.name+":latest", image)
		}
	}
	return layout.Save(archive)
}

func (r recipe) build(layout *Layout, tag, arch, bin string) (oci.Descriptor, error) {
	files := slices.Clone(r.files)
	for _, program := range r.programs {
		body, err := os.ReadFile(filepath.Join(bin, program))
		if err != nil {
			return oci.Descriptor{}, err
		}
		files = append(files, Regular("usr/bin/"+program, 0o755, body))
	}
	return layout.AddImage(arch, oci.ImageConfig{
		Entrypoint: []string{"/usr/bin/" + r.programs[0]},
		Cmd:        r.args,
		Env:        []string{"PATH=/usr/bin"},
		Labels:     map[string]string{oci.AnnotationVersion: tag, oci.AnnotationLicenses: "Apache-2.0"},
	}, files)
}

// certificates returns Mozilla's roots as go.mod pins them. The builder's own file may hold private authorities.
func certificates() File {
	var text []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // a file of certificates cannot express a constraint
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return Regular("etc/ssl/certs/ca-certificates.crt", 0o644, text)
}
