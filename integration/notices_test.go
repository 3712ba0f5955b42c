package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"path"
	"slices"
	"sync"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
)

// noticeLog stands between the node and grantd, and records what each run is told. grantd sends a heartbeat every
// second, so a test can time a notice by grantd's own clock, which a busy machine does not distort.
type noticeLog struct {
	mu      sync.Mutex
	notices map[string][]api.Notice
	// listedAsOf has the latest notice as of which each run has asked for a listing.
	listedAsOf map[string]int64
}

// logNotices applies to the runs that start from now on. node has the rest of their configuration.
func logNotices(t *testing.T, r *rig.Rig, node string) *noticeLog {
	const socket = rig.GrantdSocket + ".relay"
	l := &noticeLog{notices: map[string][]api.Notice{}, listedAsOf: map[string]int64{}}
	listener, err := net.Listen("unix", socket)
	r.Check(err)
	server := &http.Server{Handler: &httputil.ReverseProxy{
		Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", rig.GrantdSocket)
		}},
		Rewrite: l.noteRequest, ModifyResponse: l.noteResponse, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	}}
	go func() { _ = server.Serve(listener) }() // it ends with the test
	t.Cleanup(func() {
		r.SetNode(node)
		r.Check(server.Close())
	})
	r.SetNode("grantd: " + socket + "\n" + node)
	return l
}

func runAndVerb(req *http.Request) (run, verb string) {
	return path.Base(path.Dir(req.URL.Path)), path.Base(req.URL.Path)
}

func (l *noticeLog) noteRequest(req *httputil.ProxyRequest) {
	req.Out.URL.Scheme, req.Out.URL.Host = "http", "grantd"
	run, verb := runAndVerb(req.Out)
	if verb != "list" {
		return
	}
	body, _ := io.ReadAll(req.Out.Body) // grantd refuses what is cut short
	req.Out.Body = io.NopCloser(bytes.NewReader(body))
	var list api.ListRequest
	if json.Unmarshal(body, &list) == nil && list.AsOf != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.listedAsOf[run] = max(l.listedAsOf[run], *list.AsOf)
	}
}

func (l *noticeLog) noteResponse(resp *http.Response) error {
	run, verb := runAndVerb(resp.Request)
	if verb != "watch" || resp.StatusCode != http.StatusOK {
		return nil
	}
	from := resp.Body
	passed, to := io.Pipe()
	resp.Body = passed
	go func() {
		defer from.Close()
		defer to.Close()
		for in, out := json.NewDecoder(from), json.NewEncoder(to); ; {
			var line api.Line[api.Notice]
			if in.Decode(&line) != nil {
				return
			}
			if line.Item != nil {
				l.mu.Lock()
				l.notices[run] = append(l.notices[run], *line.Item)
				l.mu.Unlock()
			}
			if out.Encode(line) != nil {
				return
			}
		}
	}()
	return nil
}

func (l *noticeLog) of(run string) []api.Notice {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.notices[run])
}

// expect calls act, and returns the notice of that kind which each of runs then gets. It fails the test if a whole second
// passes for grantd between the return of act and the notice, as two heartbeats with no news would show.
func (l *noticeLog) expect(t *testing.T, r *rig.Rig, kind api.NoticeKind, act func(), runs ...string) []api.Notice {
	t.Helper()
	var before, after []int
	for _, run := range runs {
		r.Eventually("the run to watch for notices", func() bool { return len(l.of(run)) > 0 })
		before = append(before, len(l.of(run)))
	}
	act()
	for _, run := range runs {
		after = append(after, len(l.of(run)))
	}
	var found []api.Notice
	for i, run := range runs {
		var at int
		r.Eventually("a notice of the kind "+string(kind), func() bool {
			at = slices.IndexFunc(l.of(run)[before[i]:], func(n api.Notice) bool { return n.Kind == kind })
			return at >= 0
		})
		at += before[i]
		notices, idle := l.of(run), 0
		for j := after[i]; j < at; j++ {
			if notices[j].Kind == api.NoticeHeartbeat && notices[j].Seq == notices[j-1].Seq {
				idle++
			}
		}
		if idle > 1 {
			t.Errorf("run %s got %d heartbeats before its notice of the kind %s", run, idle, kind)
		}
		found = append(found, notices[at])
	}
	return found
}

// awaitListing waits until a run asks for a listing as of the notice seq.
func (l *noticeLog) awaitListing(r *rig.Rig, run string, seq int64) {
	r.Eventually("the run to list what has changed", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.listedAsOf[run] >= seq
	})
}
