package transfer

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"path"

	"github.com/grantfs/grantfs/grantd/api"
)

// PutArtifact writes the artifact of that name in the grant's output area, in place of any earlier one.
func (s *Session) PutArtifact(ctx context.Context, name string, content *Content, mediaType string) (Written, error) {
	var w api.Written
	err := s.retry(ctx, func(ctx context.Context, moved func(int64)) (err error) {
		body := io.TeeReader(io.NewSectionReader(content.file, content.at, content.Size()),
			meteredWriter{io.Discard, newMeter(nil), moved})
		w, err = s.run.Workspace().PutArtifact(ctx, name,
			api.Upload{Body: body, Size: content.Size(), Base: api.AnyVersion, MediaType: mediaType})
		return err
	})
	if err != nil {
		return Written{}, err
	}
	written := Written{Op: api.OpPut, Written: w}
	return written, s.unpublished(written)
}

// Artifacts lists the artifacts that the grant may read.
func (s *Session) Artifacts(ctx context.Context) ([]api.Artifact, error) {
	return Call(ctx, s, func(ctx context.Context, run *api.RunClient) ([]api.Artifact, error) {
		return run.Workspace().Artifacts(ctx)
	})
}

// CopyArtifact writes to w the artifact that has that name or path, and then checks its digest.
func (s *Session) CopyArtifact(ctx context.Context, w io.Writer, name string) error {
	artifact, err := s.findArtifact(ctx, name)
	if err != nil {
		return err
	}
	digest := sha256.New()
	file := api.Entry{Path: artifact.Path, Version: artifact.Version, Size: artifact.Size}
	if err := s.Copy(ctx, io.MultiWriter(digest, w), file, 0, -1); err != nil {
		return err
	}
	if got := hex.EncodeToString(digest.Sum(nil)); got != artifact.SHA256 {
		return fmt.Errorf("artifact %s has the digest %s, but %s was recorded", shown(name), got, artifact.SHA256)
	}
	return nil
}

// findArtifact prefers the grant's own output area to the others.
func (s *Session) findArtifact(ctx context.Context, name string) (api.Artifact, error) {
	all, err := s.Artifacts(ctx)
	if err != nil {
		return api.Artifact{}, err
	}
	var named []api.Artifact
	for _, a := range all {
		if a.Path == name || a.Name == name && a.Path == path.Join(s.claims.Outputs, name) {
			return a, nil
		}
		if a.Name == name {
			named = append(named, a)
		}
	}
	switch len(named) {
	case 0:
		return api.Artifact{}, &api.Error{
			Code:    api.CodeNotFound,
			Message: fmt.Sprintf("%s has no artifact %s, or the grant does not show it", s.claims.Workspace, shown(name)),
			Hint:    "`grantfs ws artifact ls` lists them",
		}
	case 1:
		return named[0], nil
	}
	return api.Artifact{}, &api.Error{
		Code:    api.CodeInvalid,
		Message: fmt.Sprintf("%d artifacts have the name %s", len(named), shown(name)),
		Hint:    "give the path of one, such as " + shown(named[0].Path),
	}
}
