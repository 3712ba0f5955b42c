package server_test

import (
	"bytes"
	"context"
	"encoding"
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/server"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func loadDescription(t *testing.T) *openapi3.T {
	doc := must(openapi3.NewLoader().LoadFromFile("openapi.yaml"))(t)
	check(t, doc.Validate(t.Context()))
	return doc
}

// asDescribed spells a route as the description does, where GET stands for all methods.
func asDescribed(route string) string {
	if route[0] == '/' {
		route = "GET " + route
	}
	return strings.Replace(route, "...", "", 1)
}

func TestDescriptionHasEveryRoute(t *testing.T) {
	var described, served []string
	for path, item := range loadDescription(t).Paths.Map() {
		for method := range item.Operations() {
			described = append(described, method+" "+path)
		}
	}
	for _, route := range server.Routes() {
		served = append(served, asDescribed(route))
	}
	wantList(t, "the description's routes", slices.Sorted(slices.Values(described)), slices.Sorted(slices.Values(served))...)
}

func TestDescriptionHasEveryField(t *testing.T) {
	schemas := loadDescription(t).Components.Schemas
	for _, value := range []any{
		api.MintRequest{}, api.Minted{}, api.Delegation{}, api.DelegateRequest{}, api.StatusRequest{}, api.ExtendRequest{},
		api.Grant{}, api.AskRequest{}, api.Decision{}, api.ScopeRequest{}, api.StartRequest{}, api.Started{}, api.Run{},
		api.Notice{}, api.ListRequest{}, api.Listing{}, api.StatRequest{}, api.SearchRequest{}, api.Match{}, api.ReadRequest{},
		api.HintsRequest{}, api.Hints{}, api.PinRequest{}, api.Cut{}, api.CutResult{}, api.HeldRequest{}, api.HeldChange{}, api.Written{}, api.Artifact{},
		api.SecretRef{}, api.SetSecretRequest{}, api.Secret{}, api.SecretValue{}, api.EnvironmentRequest{}, api.Variable{},
		api.Error{}, receipt.Event{}, receipt.Receipt{}, api.RefusedStart{}, api.DiagnoseRequest{}, api.Diagnosis{},
		api.CredentialRequest{}, api.Credential{}, api.NewSession{}, api.Launch{}, api.TimeoutRequest{}, api.ResumeRequest{}, api.AbandonRequest{},
		api.RevokeRequest{}, api.ReindexRequest{}, api.Reindexed{}, api.Update{}, api.OutputPiece{},
		api.AuthorsRequest{}, api.Author{}, api.ConsoleLink{},
		api.RemoveRunRequest{}, api.Usage{},
	} {
		typ := reflect.TypeOf(value)
		compareType(t, typ.Name(), typ, schemas[typ.Name()].Value)
	}
}

func compareType(t *testing.T, where string, typ reflect.Type, schema *openapi3.Schema) {
	kind := "integer"
	switch k := typ.Kind(); {
	case k == reflect.Pointer:
		compareType(t, where, typ.Elem(), schema)
		return
	case k == reflect.String || typ == reflect.TypeFor[[]byte]() || typ.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		kind = "string"
	case k == reflect.Bool:
		kind = "boolean"
	case k == reflect.Float64:
		kind = "number"
	case k == reflect.Slice:
		kind = "array"
		compareType(t, where, typ.Elem(), schema.Items.Value)
	case k == reflect.Map:
		kind = "object"
	case k == reflect.Struct:
		kind = "object"
		var names []string
		for _, field := range reflect.VisibleFields(typ) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				names = append(names, name)
				if schema.Properties[name] != nil {
					compareType(t, where+"."+name, field.Type, schema.Properties[name].Value)
				}
			}
		}
		wantList(t, "the description of "+where, slices.Sorted(maps.Keys(schema.Properties)), slices.Sorted(slices.Values(names))...)
	}
	if !schema.Type.Is(kind) {
		t.Errorf("%s is described as %v, and is %s", where, schema.Type, kind)
	}
}

// validator stands between a client and grantd, and checks all that passes against the description.
type validator struct {
	upstream http.RoundTripper
	used     sync.Map
}

func (w *fixture) validated() (*api.Client, *validator) {
	t, doc, mux := w.t, loadDescription(w.t), http.NewServeMux()
	v := &validator{upstream: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", w.Node.Grantd)
	}}}
	for path, item := range doc.Paths.Map() {
		for method, op := range item.Operations() {
			route := &routers.Route{Spec: doc, Path: path, PathItem: item, Method: method, Operation: op}
			mux.HandleFunc(method+" "+path, func(out http.ResponseWriter, r *http.Request) {
				if err := v.relay(route, out, r); err != nil {
					t.Errorf("%s: %v", r.Pattern, err)
				}
			})
		}
	}
	socket := filepath.Join(filepath.Dir(w.Node.Grantd), "validator.sock")
	front := &httptest.Server{Listener: must(net.Listen("unix", socket))(t), Config: &http.Server{Handler: mux}}
	front.Start()
	t.Cleanup(front.Close)
	return must(api.New(socket))(t), v
}

func (v *validator) relay(route *routers.Route, out http.ResponseWriter, r *http.Request) error {
	body := route.Operation.RequestBody
	in := &openapi3filter.RequestValidationInput{Request: r, Route: route, PathParams: map[string]string{}, Options: &openapi3filter.Options{
		ExcludeRequestBody: body == nil || body.Value.Content["application/json"] == nil, IncludeResponseStatus: true,
		AuthenticationFunc: openapi3filter.NoopAuthenticationFunc,
	}}
	for _, name := range []string{"ref", "run", "path", "name", "service"} {
		in.PathParams[name] = r.PathValue(name)
	}
	if !in.Options.ExcludeRequestBody {
		r.Header.Set("Content-Type", "application/json")
	}
	if err := openapi3filter.ValidateRequest(r.Context(), in); err != nil {
		return err
	}
	r.URL.Scheme, r.URL.Host = "http", "grantd"
	resp, err := v.upstream.RoundTrip(r)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode < http.StatusBadRequest {
		v.used.Store(r.Pattern, true)
	}
	var seen bytes.Buffer
	maps.Copy(out.Header(), resp.Header)
	out.WriteHeader(resp.StatusCode)
	defer func() { _, _ = seen.WriteTo(out) }() // the client reports a failure
	if resp.Header.Get("Content-Type") == "application/x-ndjson" {
		return validateLines(io.TeeReader(resp.Body, &seen), route.Operation.Responses.Status(resp.StatusCode).Value.Content["application/x-ndjson"].Schema.Value)
	}
	if _, err := seen.ReadFrom(resp.Body); err != nil {
		return err
	}
	reply := &openapi3filter.ResponseValidationInput{RequestValidationInput: in, Status: resp.StatusCode, Header: resp.Header, Options: in.Options}
	return openapi3filter.ValidateResponse(r.Context(), reply.SetBodyBytes(seen.Bytes()))
}

// validateLines reads a stream to its end, or a watch to its first heartbeat.
func validateLines(r io.Reader, schema *openapi3.Schema) error {
	for dec := json.NewDecoder(r); ; {
		var line map[string]any
		if err := dec.Decode(&line); err != nil {
			return err
		}
		item, more := line["item"].(map[string]any)
		if err := schema.VisitJSON(line); err != nil || !more || item["kind"] == string(api.NoticeHeartbeat) {
			return err
		}
	}
}

func ignore[T any](T) error { return nil }

func (w *fixture) useSecrets(c *api.Client) {
	t := w.t
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer upstream.Close()
	for name, use := range map[string]api.SecretUse{"db": {As: api.InEnv}, "tracker": {As: api.Injected, Upstream: upstream.URL}} {
		must(c.SetSecret(w.ctx, api.SetSecretRequest{SecretRef: api.SecretRef{Name: name}, SecretUse: use, Value: []byte("dummy-value")}))(t)
	}
	run := must(w.start(c, w.mint(c, "", grant.Scope{Secrets: []string{"db", "tracker"}}), ""))(t)
	must(run.Environment(w.ctx, "http://127.0.0.1:1"))(t)
	must(run.Secret(w.ctx, "db"))(t)
	check(t, must(run.Broker().RoundTrip(httptest.NewRequest(http.MethodGet, "/secrets/tracker", nil)))(t).Body.Close())
	must(c.Secrets(w.ctx))(t)
	must(c.RemoveSecret(w.ctx, api.SecretRef{Name: "db"}))(t)
}

func TestTrafficFitsTheDescription(t *testing.T) {
	w := newFixture(t)
	c, v := w.validated()
	w.raw("", "GET", "/v1/openapi.yaml", nil).want(t, http.StatusOK, "openapi: 3")
	v.used.Store("GET /v1/openapi.yaml", true)
	must(c.RotateKeys(w.ctx))(t)
	must(c.Keys(w.ctx))(t)

	token := w.mint(c, "planner", grant.Scope{Write: []string{"src"}, MayAsk: true, Memory: 1 << 30})
	id := w.claims(token).ID
	must(c.Diagnose(w.ctx, api.DiagnoseRequest{Workspace: w.claims(token).Workspace}))(t)
	run := must(w.start(c, token, "planner"))(t)
	must(c.Extend(w.ctx, id, grant.Duration(2*time.Hour)))(t)
	must(run.Token(w.ctx))(t)
	must(run.Grant(w.ctx))(t)
	must(run.Delegate(w.ctx, api.Delegation{Agent: "builder"}))(t)
	for _, decide := range []func(context.Context, string, string) (api.ScopeRequest, error){c.Deny, c.Approve} {
		request, outcome := w.pending(run, reading("docs"))
		must(c.Requests(w.ctx, true))(t)
		must(decide(w.ctx, request, "because"))(t)
		must(outcome())(t)
	}

	source := api.Source{Path: "src/a", Version: must(w.commit(run, "src/a"))(t).Results[0].Version}
	check(t, run.List(w.ctx, api.ListRequest{Dirs: []string{"", "none"}}, ignore))
	check(t, run.Search(w.ctx, api.SearchRequest{Pattern: "a"}, ignore))
	check(t, run.Read(w.ctx, []api.Range{{Source: source, Size: 1}}, func(_ int, _ []byte, failure error) error { return failure }))
	check(t, run.Reindex(w.ctx, api.ReindexRequest{}, ignore))
	check(t, run.Reach(w.ctx))
	must(run.Hints(w.ctx, api.HintsRequest{Opened: []string{"src/a", "src/b"}}))(t)
	check(t, run.Pin(w.ctx, []api.Source{source}))
	must(run.Stat(w.ctx, "src/a", "src"))(t)
	must(run.Stat(w.ctx, "none"))(t)
	must(run.Authors(w.ctx, []api.Source{source}))(t)
	must(c.ConsoleLink(w.ctx))(t)

	w.useSecrets(c)
	w.useSessions(c)

	ws := c.Workspace(token)
	must(ws.Put(w.ctx, "src/b", text("bb", "")))(t)
	must(ws.PutArtifact(w.ctx, "r", text("r", "")))(t)
	w.content(ws.Open(w.ctx, "src/b", 1, 1))
	w.content(ws.OpenArtifact(w.ctx, "r"))
	check(t, ws.List(w.ctx, "", true, ignore))
	check(t, ws.Search(w.ctx, api.SearchRequest{Pattern: "b"}, ignore))
	must(ws.Artifacts(w.ctx))(t)
	must(ws.Delete(w.ctx, "src/b", api.AnyVersion))(t)
	wantError(t, errOf(ws.Open(w.ctx, "src/b", 0, 0)), api.CodeNotFound, "")

	review := must(w.start(c, must(w.delegate(c, token, "builder", grant.Scope{Mode: grant.Review, Write: []string{"src"}}))(t), ""))(t)
	must(w.commit(review, "src/c", "src/d"))(t)
	check(t, review.Finish(w.ctx, receipt.Exit{Workload: 1}))
	operator := must(w.start(c, w.mint(c, "", everything), ""))(t)
	must(operator.Held(w.ctx, api.HeldRequest{Run: review.ID()}))(t)
	must(operator.Apply(w.ctx, api.HeldRequest{Run: review.ID(), Paths: []string{"src/c"}}))(t)
	must(operator.Discard(w.ctx, api.HeldRequest{Run: review.ID()}))(t)
	must(operator.Published(w.ctx, api.Selection{Run: review.ID()}))(t)
	must(operator.Undo(w.ctx, api.UndoRequest{Selection: api.Selection{Run: review.ID()}}))(t)
	replay := api.StartRequest{ID: api.NewID(), Token: w.mint(c, "", everything), RunInfo: api.RunInfo{
		Kind: api.KindSandbox, Follows: receipt.Link{Run: review.ID(), As: receipt.Replay},
	}}
	must(c.StartRun(w.ctx, replay))(t)
	must(operator.Compare(w.ctx, replay.ID))(t)

	forked := must(w.start(c, must(w.delegate(c, token, "builder", grant.Scope{Fork: "f", Write: []string{"src"}}))(t), ""))(t)
	must(w.commit(forked, "src/e"))(t)
	check(t, forked.Finish(w.ctx, receipt.Exit{}))
	must(operator.Forks(w.ctx))(t)
	must(operator.ForkChanges(w.ctx, api.ForkSelection{Fork: "f"}))(t)
	must(operator.Merge(w.ctx, api.MergeRequest{Forks: []string{"f"}}))(t)
	check(t, operator.RemoveFork(w.ctx, api.RemoveForkRequest{Fork: "f"}))

	check(t, run.Report(w.ctx, []receipt.Event{{Seq: 1, Kind: receipt.Staged, Path: "src/a"}}))
	check(t, run.KeepPrivate(w.ctx, api.PrivateState{Size: 1}, strings.NewReader("x")))
	check(t, c.CopyPrivate(w.ctx, io.Discard, run.ID(), ""))
	check(t, run.KeepOutput(w.ctx, []api.OutputPiece{{Stream: api.Stdout, Data: []byte("x")}}))
	check(t, c.Output(w.ctx, run.ID(), 0, false, ignore))
	check(t, c.Events(w.ctx, run.ID(), ignore))
	wantError(t, run.Watch(w.ctx, 0, ignore), api.CodeUnavailable, "cut short")
	wantError(t, c.Updates(w.ctx, 0, ignore), api.CodeUnavailable, "cut short")
	must(c.Runs(w.ctx, api.RunFilter{}))(t)
	must(c.FindRun(w.ctx, review.ID()))(t)
	must(c.Receipt(w.ctx, review.ID()))(t)
	check(t, c.RefuseStart(w.ctx, api.StartRequest{ID: api.NewID(), RunInfo: api.RunInfo{Kind: api.KindSandbox}}, io.EOF))
	must(operator.Usage(w.ctx))(t)
	must(c.RemoveRun(w.ctx, forked.ID(), api.RemoveRunRequest{}))(t)
	must(c.Grants(w.ctx, api.GrantFilter{}))(t)
	must(c.FindGrant(w.ctx, id))(t)
	must(c.Revoke(w.ctx, id))(t)
	must(c.GrantStatus(w.ctx, token))(t)

	for _, route := range server.Routes() {
		if _, ok := v.used.Load(asDescribed(route)); !ok {
			t.Errorf("no successful call to %s was checked", route)
		}
	}
}
