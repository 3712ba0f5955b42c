package server

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"mime"
	"net/http"
	"path"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// artifactPath returns where the artifact that the URL names lies in the grant's output area.
func artifactPath(c *call, r *run) (string, error) {
	name := c.r.PathValue("name")
	if err := checkPath(r, name); err != nil {
		return "", err
	}
	switch r.claims.Outputs {
	case "":
		return "", api.WithHint(api.Errorf(api.CodeDenied, "grant %s has no output area", r.claims.ShortID()), "mint with --outputs")
	case "/":
		return name, nil
	}
	return r.claims.Outputs + "/" + name, nil
}

func (a *workspaceAPI) putArtifact(c *call, r *run) error {
	target, err := artifactPath(c, r)
	if err != nil {
		return err
	}
	mediaType, err := c.mediaType()
	if err != nil {
		return err
	}
	written, err := a.upload(c, r, target)
	if err != nil {
		return err
	}
	err = a.ledger.SaveArtifact(c.ctx, r.claims.Workspace, api.Artifact{
		Name: c.r.PathValue("name"), Path: target, Version: written.Version, SHA256: written.SHA256, Size: written.Size,
		MediaType: cmp.Or(mediaType, mime.TypeByExtension(path.Ext(target)), "application/octet-stream"),
		Run:       r.record.ID, Created: time.Now().UTC(),
	})
	if err != nil {
		return err
	}
	return c.replyWritten(written)
}

func (a *workspaceAPI) getArtifact(c *call, r *run) error {
	target, err := artifactPath(c, r)
	if err != nil {
		return err
	}
	entry, err := a.existing(c, r, target)
	if err != nil {
		return err
	}
	artifact, err := a.ledger.Artifact(c.ctx, r.claims.Workspace, target, entry.Version)
	if errors.Is(err, ledger.ErrNotFound) {
		return api.WithHint(api.Errorf(api.CodeNotFound, "%q was not written as an artifact", target), "read it as a file")
	}
	if err != nil {
		return err
	}
	digest, err := hex.DecodeString(artifact.SHA256)
	if err != nil {
		return err
	}
	return a.download(c, r, entry, nil, http.Header{
		"Content-Type": {artifact.MediaType},
		"Repr-Digest":  {"sha-256=:" + base64.StdEncoding.EncodeToString(digest) + ":"},
	})
}

func (a *workspaceAPI) listArtifacts(c *call, r *run) error {
	written, err := a.ledger.Artifacts(c.ctx, r.claims.Workspace)
	if err != nil {
		return err
	}
	// The gate says which of them the grant shows, and at what version.
	const statBatch = 1000
	current := []api.Artifact{}
	for batch := range slices.Chunk(written, statBatch) {
		var req api.StatRequest
		for _, artifact := range batch {
			req.Paths = append(req.Paths, artifact.Path)
		}
		entries, err := a.view.Stat(c.ctx, r.gate, api.StatRequest{Paths: slices.Compact(req.Paths)})
		if err != nil {
			return err
		}
		versions := map[string]string{}
		for _, e := range entries {
			versions[e.Path] = e.Version
		}
		for _, artifact := range batch {
			if versions[artifact.Path] == artifact.Version {
				current = append(current, artifact)
			}
		}
	}
	return c.reply(current)
}
