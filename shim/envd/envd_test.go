package envd

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
)

func frame(flags byte, message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message)))) + message
}

func gzipped(text string) string {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(w, text) // a buffer does not fail
	w.Close()
	return compressed.String()
}

func TestReadStartSeesTheCommandOrRefuses(t *testing.T) {
	const (
		json    = "application/connect+json"
		message = `{"process":{"cmd":"ls","args":["-l"]}}`
	)
	for name, c := range map[string]struct{ path, kind, body, refusal string }{
		"plain":            {ProcessStart, json, frame(0, message), ""},
		"gzip":             {ProcessStart, json + "; charset=utf-8", frame(1, gzipped(message)), ""},
		"escaped path":     {"/process.Process/%53tart", json, frame(0, message), ""},
		"a second message": {ProcessStart, json, frame(0, message) + frame(0, `{"process":{"cmd":"rm"}}`), ""},
		"a field twice":    {ProcessStart, json, frame(0, `{"process":{"cmd":"ls","CMD":"rm"}}`), "duplicate"},
		"gRPC":             {ProcessStart, "application/grpc+json", frame(0, message), "must be " + json},
		"binary":           {ProcessStart, "application/connect+proto", frame(0, ""), "must be " + json},
		"cut short":        {ProcessStart, json, frame(0, message)[:20], "unexpected EOF"},
		"large":            {ProcessStart, json, frame(1, gzipped(strings.Repeat(" ", MaxMessage)+message)), "larger than"},
	} {
		r := httptest.NewRequest(http.MethodPost, c.path, strings.NewReader(c.body))
		r.Header.Set("Content-Type", c.kind)
		r.Header.Set("Connect-Content-Encoding", "gzip")
		args, ok, err := ReadStart(r)
		if c.refusal != "" {
			if api.CodeOf(err) != api.CodeInvalid || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("%s: got %q, %v", name, args, err)
			}
			continue
		}
		if body, _ := io.ReadAll(r.Body); !ok || !slices.Equal(args, []string{"ls", "-l"}) || string(body) != frame(0, message) {
			t.Errorf("%s: got %q, %v, and the body %q", name, args, err, body)
		}
	}
	if _, ok, err := ReadStart(httptest.NewRequest(http.MethodPost, ProcessList, nil)); ok || err != nil {
		t.Errorf("List: got %v, %v", ok, err)
	}
}

func TestAMissingSessionIsNotAMissingFile(t *testing.T) {
	for path, want := range map[string]string{
		"/files":       `{"code":502,"message":"The sandbox was not found: no session dev"}`,
		FilesystemStat: `{"code":"unavailable","message":"The sandbox was not found: no session dev"}`,
	} {
		r, w := httptest.NewRequest(http.MethodPost, path, nil), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/json")
		WriteError(w, r, api.Errorf(api.CodeNotFound, "no session dev"))
		if w.Body.String() != want {
			t.Errorf("%s: got %s, want %s", path, w.Body, want)
		}
	}
}
