// Package source lets a sandbox's git reach the repositories that its grant names, as a service identity whose
// credentials stay in grantd.
package source

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Service implements broker.Service.
type Service struct {
	broker *broker.Broker
	hosts  []*host

	mu sync.Mutex
	// pushing counts each run's pushes in progress, which take this process's memory.
	pushing map[string]int
}

// New returns the service for some hosts, or what is wrong with their configuration.
func New(b *broker.Broker, hosts []Host) (*Service, error) {
	s := &Service{broker: b, pushing: map[string]int{}}
	for i, config := range hosts {
		base, err := config.parse()
		for _, pattern := range config.Repos {
			if other := s.hostOf(pattern); err == nil && other != nil {
				err = fmt.Errorf("%s overlaps the repos of %s, and a name must have one host", pattern, other.base)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("source, entry %d: %w", i+1, err)
		}
		h := &host{Host: config, base: base, broker: b}
		h.identity = (account{h})
		if h.Kind == GitHub {
			h.identity = newApp(h)
		}
		s.hosts = append(s.hosts, h)
	}
	return s, nil
}

// hostOf returns the first host with a name that the pattern matches, or nil.
func (s *Service) hostOf(pattern string) *host {
	for _, h := range s.hosts {
		if slices.ContainsFunc(h.Repos, func(own string) bool { _, ok := intersect(own, pattern); return ok }) {
			return h
		}
	}
	return nil
}

// call is a request for one service of one repository.
type call struct {
	*Service
	w       http.ResponseWriter
	r       *http.Request
	run     *broker.Run
	repo    string
	service service
	host    *host
}

// Serve implements broker.Service. It answers the four requests of git's smart protocol, and no others.
func (s *Service) Serve(w http.ResponseWriter, r *http.Request, run *broker.Run) error {
	c := &call{Service: s, w: w, r: r, run: run}
	err := c.serve()
	if errors.Is(err, errAbsent) {
		return api.Errorf(api.CodeNotFound, "%s has no repository %s, or hides it from grantd", c.host.base.Host, c.repo)
	}
	return err
}

// Explain implements broker.Explainer: git shows a failure's body only if it is plain text.
func (s *Service) Explain(w http.ResponseWriter, _ *http.Request, failure *api.Error) {
	http.Error(w, "grantfs: "+failure.Error(), failure.Code.Status())
}

func (c *call) relay(resp *http.Response) error { return broker.Relay(c.w, resp) }

func (c *call) serve() error {
	if err := c.route(); err != nil {
		return err
	}
	if err := c.check(c.service.action()); err != nil {
		return err
	}
	c.host = c.hostOf(c.repo)
	if c.host == nil {
		return errNoHost(c.repo)
	}
	onlyNew, err := c.onlyNew()
	switch {
	case err != nil:
		return err
	case c.service == receivePack && c.r.Method == http.MethodGet:
		return c.advertise(onlyNew)
	case c.service == receivePack:
		return c.push(onlyNew)
	case onlyNew:
		return c.refuseExisting()
	default:
		return c.fetch()
	}
}

func errNoHost(repo string) error {
	return api.WithHint(api.Errorf(api.CodeNotFound, "grantd knows no git host for %s", repo),
		"an administrator can add one under source in grantd's configuration")
}

// route finds the repository and the service. A name has one spelling: no escape is decoded.
func (c *call) route() error {
	path := strings.TrimPrefix(c.r.URL.EscapedPath(), "/")
	for _, s := range []service{uploadPack, receivePack} {
		method, suffix, query := http.MethodPost, "/"+string(s), ""
		if c.r.Method == http.MethodGet {
			method, suffix, query = http.MethodGet, "/info/refs", "service="+string(s)
		}
		if typed, ok := strings.CutSuffix(path, suffix); ok && c.r.Method == method && c.r.URL.RawQuery == query {
			repo, err := grant.ParseRepo(typed)
			if err != nil {
				return api.Errorf(api.CodeInvalid, "%v", err)
			}
			c.repo, c.service = repo, s
			return nil
		}
	}
	return api.WithHint(api.Errorf(api.CodeDenied, "%.10s %.200q is not part of git's smart HTTP protocol", c.r.Method, path),
		"use git clone, fetch or push; LFS, dumb HTTP and the host's API are out of reach")
}

func (c *call) check(action grant.Action) error {
	return c.broker.Check(c.r.Context(), c.run, action, c.repo)
}

// refuse returns a refusal once the run's log has its cause, and the flags that would have allowed the action.
func (c *call) refuse(action grant.Action, cause, flags string, refusal error) error {
	return c.broker.Refuse(c.r.Context(), c.run, receipt.Event{Action: action, Target: c.repo, Reason: cause, Hint: flags}, refusal)
}

// request returns a request for the host with only the named headers of the sandbox's. Any other could have a
// meaning there, as Sudo has for Gitea.
func (c *call) request(ctx context.Context, method string, headers ...string) *http.Request {
	out := &http.Request{Method: method, Header: http.Header{}}
	for _, name := range headers {
		if value := c.r.Header.Get(name); value != "" {
			out.Header.Set(name, value)
		}
	}
	return out.WithContext(ctx)
}

func (c *call) login(s service) (credentials, func(), error) {
	return c.host.identity.login(c.r.Context(), c.run.Claims.ID, c.repo, s)
}

// fetch passes on a request for upload-pack. That only reads, whatever the body says.
func (c *call) fetch() error {
	login, release, err := c.login(uploadPack)
	if err != nil {
		return err
	}
	defer release()
	out := c.request(c.r.Context(), c.r.Method, "Git-Protocol", "Content-Encoding")
	if c.r.Method == http.MethodPost {
		out.Body, out.ContentLength = c.r.Body, c.r.ContentLength
	}
	resp, err := c.host.git(out, login, c.repo, uploadPack)
	if err != nil {
		return err
	}
	if err := c.broker.Record(c.r.Context(), c.run, receipt.Event{Kind: receipt.Fetched, Action: grant.Fetch, Target: c.repo}); err != nil {
		return errors.Join(err, resp.Body.Close())
	}
	return c.relay(resp)
}
