package server

import (
	"strconv"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func (c *call) container() (string, error) {
	name := c.r.URL.Query().Get("container")
	if name != "" && (strings.Contains(name, "/") || grant.CheckPath(name) != nil) {
		return "", api.Errorf(api.CodeInvalid, "%.80q is not the name of a container", name)
	}
	return name, nil
}

func (a *runAPI) keepPrivate(c *call, r *run) error {
	container, err := c.container()
	if err != nil {
		return err
	}
	size, err := c.number("size")
	if err != nil {
		return err
	}
	if !r.claims.Capture {
		return api.Errorf(api.CodeDenied, "grant %s has capture off", r.claims.ShortID())
	}
	if size == 0 || int64(size) > min(r.claims.Disk+api.CaptureSlack, api.MaxFileSize) {
		return api.Errorf(api.CodeInvalid, "private state of %d bytes does not fit the disk of grant %s", size, r.claims.ShortID())
	}
	state := api.PrivateState{Container: container, Size: int64(size), SHA256: c.r.URL.Query().Get("sha256")}
	content, err := c.content(c, state.Size)
	if err != nil {
		return err
	}
	if err := a.records.KeepPrivate(c.ctx, r.gate, state, content); err != nil {
		return err
	}
	return c.reply(struct{}{})
}

func (a *runAPI) showPrivate(c *call) error {
	container, err := c.container()
	if err != nil {
		return err
	}
	r, err := a.runs.find(c, c.r.PathValue("run"))
	if err != nil {
		return err
	}
	return a.records.CopyPrivate(c.ctx, r.Workspace, r.ID, container, func(size int64) {
		a.log.Info("serving a run's private state", "run", r.ID, "to", c.caller.Name)
		c.w.Header().Set("Content-Type", "application/zstd")
		c.w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	}, c)
}
