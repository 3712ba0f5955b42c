package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
)

// serviceClient calls the sandbox service, at first as root, as a program that keeps its connection does.
type serviceClient struct {
	*rig.Rig
	http.Transport
	service    *rig.Daemon
	credential string
}

func newServiceClient(r *rig.Rig) *serviceClient {
	r.Busybox()
	grantd, err := api.New(rig.GrantdSocket)
	r.Check(err)
	credential, err := grantd.Credential(context.Background(), time.Hour)
	r.Check(err)
	return (&serviceClient{Rig: r, service: r.Serve()}).as(credential.Credential)
}

// as returns a client of the same service for another caller.
func (c *serviceClient) as(credential string) *serviceClient {
	c = &serviceClient{Rig: c.Rig, service: c.service, credential: credential}
	c.Protocols, c.HTTP2 = control.HTTP2()
	c.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", rig.ServiceSocket)
	}
	return c
}

func (c *serviceClient) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Header.Set("Authorization", "Bearer "+c.credential)
	return c.Transport.RoundTrip(req)
}

func (c *serviceClient) at(path string) control.Client {
	return control.Client{Transport: c, URL: "http://service" + path}
}

func (c *serviceClient) start(ctx context.Context, image string) (id string, err error) {
	req := api.NewSession{SessionSpec: api.SessionSpec{Image: image}, Workspace: grant.Workspace{Bucket: rig.Bucket}}
	s, err := control.Call[api.Launch](ctx, c.at(""), "/v1/sessions", req)
	return s.ID, err
}

func (c *serviceClient) create() string {
	id, err := c.start(context.Background(), c.Busybox())
	c.Check(err)
	return id
}

func (c *serviceClient) commands(id string) *envd.Client {
	return envd.NewClient(&http.Client{Transport: c}, c.at(api.SessionPath(id)).URL+control.EnvdPath)
}

func (c *serviceClient) run(ctx context.Context, id string, args ...string) error {
	status, err := c.commands(id).Run(ctx, envd.Command{Args: args, Stdout: io.Discard, Stderr: io.Discard})
	if err == nil && status != 0 {
		err = fmt.Errorf("%q ended with status %d", args, status)
	}
	return err
}

func (c *serviceClient) stop(id string) {
	_, err := c.at(api.SessionPath(id)).Stop(context.Background(), control.StopRequest{})
	c.Check(err)
}

// medians reports the median of each kind of step, in milliseconds.
type medians map[string][]time.Duration

func (m medians) time(name string, step func()) {
	began := time.Now()
	step()
	m[name] = append(m[name], time.Since(began))
}

func (m medians) report(b *testing.B) {
	for name, times := range m {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, name+"-ms")
	}
}

// BenchmarkSessionSteps times each step of a session's life in turn with stock nerdctl, with S3 20 ms away.
func BenchmarkSessionSteps(b *testing.B) {
	r := rig.New(b, rig.Options{Timeout: time.Hour})
	r.Proxy.SetDelay(20 * time.Millisecond)
	c, m := newServiceClient(r), medians{}
	c.stop(c.create())
	time.Sleep(time.Second)
	neighbour := c.create()
	for b.Loop() {
		var id string
		m.time("stock-nerdctl", func() { r.Nerdctl("run", "--rm", "--net", "none", r.Busybox(), "true").OK() })
		m.time("create-and-first", func() {
			id = c.create()
			r.Check(c.run(b.Context(), id, "true"))
		})
		time.Sleep(300 * time.Millisecond) // for the next spare to start
		m.time("later", func() { r.Check(c.run(b.Context(), id, "true")) })
		m.time("exec", func() { r.Grantfs("exec", id, "--", "true").OK() })
		m.time("spawn", func() { r.Check(c.run(b.Context(), id, "grantfs", "spawn", "--", "true")) })

		flood, stop := context.WithCancel(b.Context())
		var flooding sync.WaitGroup
		flooding.Go(func() { _ = c.run(flood, neighbour, "yes") }) // it ends by being cancelled
		time.Sleep(100 * time.Millisecond)
		m.time("later-beside-flood", func() { r.Check(c.run(b.Context(), id, "true")) })
		stop()
		flooding.Wait()

		m.time("pause", func() { r.Check(c.at(api.SessionPath(id)).Pause(b.Context())) })
		m.time("resume", func() { r.Check(c.run(b.Context(), id, "true")) })
		m.time("stop", func() { c.stop(id) })
		// The resume has just taken the spare.
		m.time("create-without-spare", func() {
			id = c.create()
			r.Check(c.run(b.Context(), id, "true"))
		})
		c.stop(id)
		time.Sleep(500 * time.Millisecond) // for the containers to be removed, and a spare to start
	}
	c.stop(neighbour)
	c.service.Stop()
	awaitNoSandbox(r)
	m.report(b)
}

var proportionalSize = regexp.MustCompile(`(?m)^Pss: +(\d+) kB`)

// BenchmarkIdleSessions holds 200 sessions, and reports what each one's shim and first process take.
func BenchmarkIdleSessions(b *testing.B) {
	const sessions = 200
	r := rig.New(b, rig.Options{Timeout: time.Hour})
	c, m := newServiceClient(r), medians{}
	for b.Loop() {
		ids := make([]string, sessions)
		for i := range ids {
			ids[i] = c.create()
		}
		for _, id := range ids {
			m.time("command", func() { r.Check(c.run(b.Context(), id, "true")) })
		}
		for name, pids := range map[string][]int{"shim": r.Shims("-address"), "init": r.PIDs("grantfs", "init")} {
			total := 0
			for _, pid := range pids {
				size, _ := strconv.Atoi(proportionalSize.FindStringSubmatch(r.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid)))[1])
				total += size
			}
			b.ReportMetric(float64(total)/1024/sessions, name+"-MiB")
		}
		for _, id := range ids {
			c.stop(id)
		}
	}
	c.service.Stop()
	awaitNoSandbox(r)
	m.report(b)
}
