package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

// maxFile bounds a file that is written or edited, which is in memory whole.
const maxFile = 8 << 20

type written struct {
	Path    string      `json:"path"`
	Outcome api.Outcome `json:"outcome" jsonschema:"published, or held until a person applies it"`
	Version string      `json:"version,omitempty"`
	Reason  string      `json:"reason,omitempty" jsonschema:"why it is held"`
}

type writeInput struct {
	Path         string  `json:"path"`
	Text         *string `json:"text,omitempty" jsonschema:"the whole content"`
	Base64       []byte  `json:"base64,omitempty" jsonschema:"the whole content, in place of text"`
	Version      string  `json:"version,omitempty" jsonschema:"the version that you read; without it the file must be new"`
	ArtifactType string  `json:"artifact_type,omitempty" jsonschema:"record a file in the output area as an artifact with this media type"`
}

func (w *workspace) write(ctx context.Context, in writeInput) (written, error) {
	content := in.Base64
	switch {
	case (in.Text == nil) == (in.Base64 == nil):
		return written{}, errors.New("give the content as either text or base64")
	case strings.HasSuffix(in.Path, "/"):
		return written{}, fmt.Errorf("%s names a directory: name a file, and its directories are made with it", in.Path)
	case in.Text != nil:
		content = []byte(*in.Text)
	}
	session, path, err := w.at(ctx, in.Path)
	if err != nil {
		return written{}, err
	}
	if err := checkSize(path, int64(len(content))); err != nil {
		return written{}, err
	}
	if in.ArtifactType == "" {
		return w.put(ctx, path, in.Version, content)
	}
	name, inside := strings.CutPrefix(path, session.Claims().Outputs+"/")
	if !inside || !fitsHeader(in.ArtifactType) {
		return written{}, fmt.Errorf("cannot write %s as an artifact: that takes a media type, and a path in the output area %q", path, session.Claims().Outputs)
	}
	return w.change(ctx, path, in.Version, func(ctx context.Context, files *api.Workspace) (api.Written, error) {
		return files.PutArtifact(ctx, name, upload(content, in.Version, in.ArtifactType))
	})
}

type editInput struct {
	Path    string `json:"path"`
	Version string `json:"version" jsonschema:"the version that you read"`
	Old     string `json:"old" jsonschema:"the text to replace, exactly, white space included; it must occur once"`
	New     string `json:"new"`
	All     bool   `json:"all,omitempty" jsonschema:"replace every occurrence"`
}

func (w *workspace) edit(ctx context.Context, in editInput) (written, error) {
	session, path, err := w.at(ctx, in.Path)
	if err != nil {
		return written{}, err
	}
	file, err := session.Stat(ctx, path)
	if err != nil {
		return written{}, err
	}
	if file.Version != in.Version {
		return written{}, errChanged(path)
	}
	if err := checkSize(path, file.Size); err != nil {
		return written{}, err
	}
	var content strings.Builder
	if err := session.Copy(ctx, &content, file, 0, -1); err != nil {
		return written{}, err
	}
	text := content.String()
	switch first := strings.Index(text, in.Old); {
	case in.Old == "" || first < 0:
		return written{}, api.WithHint(fmt.Errorf("cannot edit %s: old is empty or not in it", path),
			"copy it from what read returns, with its white space and line ends")
	case !in.All && first != strings.LastIndex(text, in.Old):
		return written{}, api.WithHint(fmt.Errorf("cannot edit %s: old is in it more than once", path),
			"include more of the text around it, or set all")
	}
	if err := checkSize(path, file.Size+int64(strings.Count(text, in.Old))*int64(len(in.New)-len(in.Old))); err != nil {
		return written{}, err
	}
	return w.put(ctx, path, file.Version, []byte(strings.ReplaceAll(text, in.Old, in.New)))
}

type deleteInput struct {
	Path    string `json:"path"`
	Version string `json:"version" jsonschema:"the version that you read"`
}

func (w *workspace) delete(ctx context.Context, in deleteInput) (written, error) {
	_, path, err := w.at(ctx, in.Path)
	if err != nil {
		return written{}, err
	}
	if in.Version == "" {
		return written{}, errChanged(path)
	}
	return w.change(ctx, path, in.Version, func(ctx context.Context, files *api.Workspace) (api.Written, error) {
		return files.Delete(ctx, path, in.Version)
	})
}

func (w *workspace) put(ctx context.Context, path, version string, content []byte) (written, error) {
	return w.change(ctx, path, version, func(ctx context.Context, files *api.Workspace) (api.Written, error) {
		return files.Put(ctx, path, upload(content, version, ""))
	})
}

func upload(content []byte, version, mediaType string) api.Upload {
	return api.Upload{Body: bytes.NewReader(content), Size: int64(len(content)), Base: version, MediaType: mediaType}
}

// fitsHeader reports whether text can be sent as an HTTP header. One that cannot would look like an outage of grantd.
func fitsHeader(text string) bool {
	const maxLength = 1024
	return len(text) <= maxLength && report.Safe(text) == text
}

// change makes one conditional change through the workspace API, which refuses a conflict. A cut's conflict would be
// held, and all later changes of the session with it.
func (w *workspace) change(ctx context.Context, path, version string, send func(context.Context, *api.Workspace) (api.Written, error)) (written, error) {
	if path == "" {
		return written{}, errors.New("the path is the whole workspace: name a file in it")
	}
	// If-Match would read some of these as "any version", or as no condition.
	if !fitsHeader(version) || strings.ContainsAny(version, `*" `) {
		return written{}, errChanged(path)
	}
	w.changing.Lock()
	defer w.changing.Unlock()
	done, err := transfer.Call(ctx, w.opened, func(ctx context.Context, run *api.RunClient) (api.Written, error) {
		return send(ctx, run.Workspace())
	})
	if failure, ok := errors.AsType[*api.Error](err); ok && failure.Code == api.CodeConflict {
		failure.Hint = readAgain
	}
	return written{Path: done.Path, Outcome: done.Outcome, Version: done.Version, Reason: done.Reason}, err
}

const readAgain = "read it, and base your change on the content and version that you get"

func errChanged(path string) error {
	return &api.Error{Code: api.CodeConflict, Message: path + " is not at that version", Hint: readAgain}
}

func checkSize(path string, size int64) error {
	if size <= maxFile {
		return nil
	}
	return api.WithHint(fmt.Errorf("cannot write %s: %s is over the limit of %s", path, report.Size(size), report.Size(maxFile)),
		"work on it with a command in a sandbox")
}
