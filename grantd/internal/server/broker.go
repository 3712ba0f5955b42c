package server

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/broker"
)

// closeTimeout is how long a brokered call that is over may still wait for its client. It is enough to deliver the end
// of a reply.
const closeTimeout = time.Second

// brokerAPI passes a sandbox's requests to grantd's services for models, git and secrets.
type brokerAPI struct {
	log      *slog.Logger
	services map[string]broker.Service
}

func (r *run) brokered() *broker.Run {
	return &broker.Run{ID: r.record.ID, Claims: r.claims, Rules: r.rules, Record: r.record, Gate: r.gate}
}

// unfinished refuses a run that has ended, since what it did next would be missing from its receipt.
func unfinished(next runHandler) runHandler {
	return func(c *call, r *run) error {
		if r.record.State == api.StateFinished {
			return api.WithHint(api.Errorf(api.CodeConflict, "run %s has finished", r.record.ID), "start a new run")
		}
		return next(c, r)
	}
}

// environment gathers the variables of all services.
func (a *brokerAPI) environment(c *call, r *run) error {
	return exchange(c, maxRequest, func(req api.EnvironmentRequest) ([]api.Variable, error) {
		if u, err := url.Parse(req.Gateway); err != nil || u.Host == "" || req.Gateway != "http://"+u.Host {
			return nil, api.Errorf(api.CodeInvalid, "the gateway must be http://HOST:PORT, not %.200q", req.Gateway)
		}
		variables := []api.Variable{}
		for _, name := range slices.Sorted(maps.Keys(a.services)) {
			more, err := a.services[name].Environment(c.ctx, r.brokered(), req.Gateway+"/"+name)
			if err != nil {
				return nil, err
			}
			variables = append(variables, more...)
		}
		return variables, nil
	})
}

// forService returns a brokered request as its service sees it.
func (c *call) forService() *http.Request {
	req := c.r.WithContext(c.ctx)
	req.URL = broker.Below(c.r.URL, strings.Count("/v1/runs/ID/broker/SERVICE", "/"))
	return req
}

// withServiceErrors lets the service that a call names put any failure in its own protocol's form.
func (a *brokerAPI) withServiceErrors(next handler) handler {
	return func(c *call) error {
		if service, ok := a.services[c.r.PathValue("service")].(broker.Explainer); ok {
			c.fail = func(failure *api.Error) { service.Explain(c.w, c.forService(), failure) }
		}
		return next(c)
	}
}

// forward passes a request from a sandbox to the service that it names.
func (a *brokerAPI) forward(c *call, r *run) error {
	name := c.r.PathValue("service")
	service, ok := a.services[name]
	if !ok {
		return api.Errorf(api.CodeNotFound, "grantd has no service %.40q", name)
	}
	req := c.forService()
	if broker.Climbs(req.URL) {
		return api.Errorf(api.CodeInvalid, `the path %.200q has a "." or ".." segment`, req.URL.Path)
	}
	// An upstream may answer while the request's body is still on its way.
	_ = c.control.EnableFullDuplex() // fails only where there is nothing to enable
	// A sandbox that neither reads nor writes must not keep the call beyond its grant.
	defer context.AfterFunc(c.ctx, func() {
		_ = c.control.SetReadDeadline(time.Now().Add(closeTimeout)) // these fail only if the connection has gone
		_ = c.control.SetWriteDeadline(time.Now().Add(closeTimeout))
	})()
	err := service.Serve(serviceWriter{c.w, c}, req, r.brokered())

	// The connection is the node's, and what is left of a sandbox's body must never be read as the node's next request.
	_ = c.control.SetReadDeadline(time.Now().Add(closeTimeout))
	unread := req.Body.Close()
	if c.begun && (err != nil || unread != nil) {
		a.log.Debug("a brokered reply was cut short", "run", r.record.ID, "service", name, "error", errors.Join(err, unread))
		panic(http.ErrAbortHandler)
	}
	if unread != nil {
		c.w.Header().Set("Connection", "close")
	}
	return err
}

// serviceWriter notes when a service begins its reply.
type serviceWriter struct {
	http.ResponseWriter
	c *call
}

func (w serviceWriter) WriteHeader(status int) {
	w.c.begun = true
	w.ResponseWriter.WriteHeader(status)
}

func (w serviceWriter) Write(p []byte) (int, error) {
	w.c.begun = true
	return w.ResponseWriter.Write(p)
}

// Unwrap is for http.ResponseController.
func (w serviceWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
