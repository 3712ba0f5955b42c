package e2b

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func TestWhatARequestAsksFor(t *testing.T) {
	const all = "[" + grant.AllPorts + "]"
	for body, want := range map[string]string{
		`{}`: "egress [*], expose " + all + ", fit true",
		// The Python SDK sends all of this by default.
		`{"allow_internet_access":true,"secure":true,"metadata":{},"envVars":{},"timeout":300}`: "egress [*],",
		`{"allow_internet_access":false}`:                                                  "egress [],",
		`{"network":{"denyOut":["0.0.0.0/0"]}}`:                                            "egress [],",
		`{"network":{"allowOut":["*.example.com","192.0.2.1/32","2001:db8::1"]}}`:          "egress [*.example.com 192.0.2.1 [2001:db8::1]],",
		`{"allow_internet_access":true,"metadata":{"grantfs.workspace":"s3://demo"}}`:      "egress [], expose " + all,
		`{"allow_internet_access":true,"metadata":{"grantfs.scope":"{\"read\":\"src\"}"}}`: "egress [], expose [], fit false",
		`{"metadata":{"grantfs.scope":"read: src"},"network":{"allowOut":["a.example"]}}`:  "egress [a.example],",

		`{"metadata":{"grantfs.scope":"egress: a.example"},"allow_internet_access":false}`: "400 both the network settings and",
		`{"metadata":{"grantfs.scope":"raed: src"}}`:                                       "400 metadata grantfs.scope: the scope",
		`{"metadata":{"grantfs.scope":"{}"}}`:                                              "400 metadata grantfs.scope: it is empty",
		`{"metadata":{"grantfs.token":" "}}`:                                               "400 metadata grantfs.token: it is empty",
		`{"metadata":{"grantfs.token":"abc"}}`:                                             "400 metadata grantfs.token: ",
		`{"metadata":{"Grantfs.Scope":"read: src"}}`:                                       "400 metadata Grantfs.Scope: there is no such key",
		`{"envVars":{"A=B":"C"}}`:                                                          "400 the name of the variable",
		`{"timeout":-1}`:                                                                   "400 a timeout cannot be negative",
		`{"network":{"denyOut":["192.0.2.1"]}}`:                                            "501 grantfs does not support denying part",
		`{"network":{"allowOut":["192.0.2.0/24"]}}`:                                        "501 grantfs does not support the range",
		`{"network":{"rules":{"a.example":[]}}}`:                                           "501 grantfs does not support network.rules",
	} {
		var req createRequest
		if err := json.Unmarshal([]byte(body), &req); err != nil {
			t.Fatal(err)
		}
		s, err := req.session(nil)
		got := fmt.Sprintf("egress %v, expose %v, fit %v", s.Scope.Egress, s.Scope.Expose, s.Fit)
		if err != nil {
			got = fmt.Sprint(statusOf(err), " ", err)
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", body, got, want)
		}
	}
}

func TestNetworkSettingsAreNotIgnoredForAnExistingGrant(t *testing.T) {
	snapshot := &api.Session{Claims: &grant.Claims{Egress: []string{"a.example"}}}
	closed, same := createRequest{Internet: new(false)}, createRequest{Network: network{AllowOut: []string{"a.example"}}}
	if _, err := closed.session(snapshot); err == nil || !strings.Contains(err.Error(), "which reaches a.example") {
		t.Errorf("got %v", err)
	}
	if _, err := same.session(snapshot); err != nil {
		t.Error(err)
	}
}

func TestAPIKeys(t *testing.T) {
	if key := APIKey("a.B-c"); !regexp.MustCompile(`^e2b_[0-9a-f]+$`).MatchString(key) || credentialOf(key) != "a.B-c" {
		t.Errorf("the key %q gives %q", key, credentialOf(key))
	}
	for _, key := range []string{"plain", "e2b_xyz", "e2b_0a00"} {
		if got := credentialOf(key); got != key {
			t.Errorf("the key %q gives %q", key, got)
		}
	}
}

// The Python SDK, which no test runs, fails on a reply that lacks one of these fields.
func TestRepliesHaveTheFieldsThatPythonRequires(t *testing.T) {
	c := &call{w: httptest.NewRecorder(), r: httptest.NewRequest(http.MethodGet, "/", nil)}
	s := api.Session{State: api.SessionRunning, Claims: &grant.Claims{}, Created: time.Now()}
	check := func(err error, fields string) {
		body := c.w.(*httptest.ResponseRecorder).Body
		for field := range strings.FieldsSeq(fields) {
			if err != nil || !strings.Contains(body.String(), `"`+field+`":`) || strings.Contains(body.String(), "null") {
				t.Errorf("got %s, %v; want %s and no null", body, err, field)
			}
		}
		body.Reset()
	}
	check(page(c, []api.Session{s}, c.describe),
		"templateID sandboxID clientID startedAt endAt cpuCount memoryMB diskSizeMB state envdVersion autoResume onTimeout")
	check(page(c, []api.Session{s}, describeSnapshot), "snapshotID names")
	check(page(c, []api.Session{s}, func(api.Session) metric { return metric{} }),
		"timestamp timestampUnix cpuCount cpuUsedPct memUsed memTotal memCache diskUsed diskTotal")
}
