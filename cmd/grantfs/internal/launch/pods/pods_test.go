package pods

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/podtls"
	"github.com/grantfs/grantfs/shim/spec"
)

// apiServer stands in for Kubernetes, in the states that a real cluster is hard to bring about.
type apiServer struct {
	// refusal is the answer to a creation. status is that of any pod, and events and list are the items of those lists.
	refusal, status, events, list string

	mu      sync.Mutex
	deleted []string
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	one := `{"spec": {"containers": [{"image": "img"}]}, "status": {` + s.status + `}}`
	switch {
	case r.Method == http.MethodDelete:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.deleted = append(s.deleted, filepath.Base(r.URL.Path))
		fmt.Fprint(w, one)
	case r.Method == http.MethodPost && s.refusal != "":
		http.Error(w, fmt.Sprintf(`{"message": %q}`, s.refusal), http.StatusForbidden)
	case r.URL.Query().Has("watch"):
		fmt.Fprint(w, `{"type": "ERROR", "object": {"kind": "Status", "status": "Failure"}}`)
	case r.URL.Path == "/events":
		fmt.Fprintf(w, `{"items": [%s]}`, s.events)
	case r.URL.Path == "/pods" && r.Method == http.MethodGet:
		fmt.Fprintf(w, `{"items": [%s]}`, s.list)
	default:
		fmt.Fprint(w, one)
	}
}

func (s *apiServer) launcher(t *testing.T) *Launcher {
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	keys, err := podtls.NewService(make([]byte, 32))
	if err != nil {
		t.Fatal(err)
	}
	return &Launcher{client: &client{server.Client(), server.URL, os.DevNull}, tls: keys, reserve: 10, patience: time.Millisecond}
}

func TestStartExplainsAFailureAndRemovesThePod(t *testing.T) {
	state := func(text string) string { return `"containerStatuses": [{"state": {` + text + `}}]` }
	for want, s := range map[string]*apiServer{
		"cannot make the sandbox's pod: Kubernetes says: exceeded quota": {refusal: "exceeded quota"},
		"did not run the sandbox's pod: OutOfcpu full":                   {status: `"phase": "Failed", "reason": "OutOfcpu", "message": "full"`},
		"with status 137 (OOMKilled)":                                    {status: state(`"terminated": {"exitCode": 137, "reason": "OOMKilled"}`)},
		"no command specified":                                           {status: state(`"waiting": {"reason": "CreateContainerError", "message": "no command specified"}`)},
		"cannot set the sandbox's pod up: no runtime": {
			status: state(`"waiting": {"reason": "ContainerCreating"}`), events: `{"message": "no runtime", "count": 2}`,
		},
	} {
		err := s.launcher(t).Start(t.Context(), launch.Sandbox{ID: "box"})
		if err == nil || !strings.Contains(err.Error(), want) || !slices.Equal(s.deleted, []string{"box"}) {
			t.Errorf("got %v and deleted %q, want %q", err, s.deleted, want)
		}
	}
}

func TestStartNeedsNoWatch(t *testing.T) {
	s := &apiServer{status: `"containerStatuses": [{"state": {"running": {}}}]`}
	if err := s.launcher(t).Start(t.Context(), launch.Sandbox{ID: "box"}); err != nil || len(s.deleted) > 0 {
		t.Errorf("got %v, and deleted %q", err, s.deleted)
	}
}

func TestDialSparesTheAddressOfAnEndedPod(t *testing.T) {
	s := &apiServer{status: `"phase": "Succeeded", "podIP": "127.0.0.1"`}
	if _, err := s.launcher(t).Dial(t.Context(), "box"); api.CodeOf(err) != api.CodeUnavailable {
		t.Errorf("got %v", err)
	}
}

func TestSweepSparesPodsThatMayStillRun(t *testing.T) {
	var items []string
	for name, age := range map[string]time.Duration{"Succeeded": 0, "Failed": 0, "Pending": time.Minute, "Pending-old": time.Hour, "Unknown": time.Hour} {
		items = append(items, fmt.Sprintf(`{"metadata": {"name": %q, "creationTimestamp": %q}, "status": {"phase": %q}}`,
			name, time.Now().Add(-age).Format(time.RFC3339), strings.TrimSuffix(name, "-old")))
	}
	s := &apiServer{list: strings.Join(items, ",")}
	err := s.launcher(t).Sweep(t.Context())
	if slices.Sort(s.deleted); err != nil || !slices.Equal(s.deleted, []string{"Failed", "Pending-old", "Succeeded"}) {
		t.Errorf("got %v, and deleted %q", err, s.deleted)
	}
}

func TestAPodThatFollowsARunStartsAsThatDid(t *testing.T) {
	p := new(apiServer).launcher(t).podOf(launch.Sandbox{
		Image: "img@sha256:old", Digest: "sha256:new", Command: []string{"ignored"}, Args: []string{"echo", "$(A)"}, User: "ignored",
		Setting: &receipt.Setting{Directory: "/app", UID: 5, GID: 6}, CPUs: 0.001, Memory: 15,
	})
	const want = `{"name":"sandbox","image":"img@sha256:new","imagePullPolicy":"IfNotPresent","command":["echo","$$(A)"],"workingDir":"/app",` +
		`"resources":{"requests":{"cpu":"1m","memory":"2"},"limits":{"cpu":"1m","memory":"15"}}}`
	got, err := json.Marshal(p.Spec.Containers[0])
	if user := p.Metadata.Annotations[spec.UserAnnotation]; err != nil || string(got) != want || user != "5:6" {
		t.Errorf("got %s as %s, %v", got, user, err)
	}
}
