package gateway

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
)

// failure is a reply of the gateway's own.
type failure struct {
	status int
	error
}

func failf(status int, hint, format string, args ...any) *failure {
	return &failure{status, api.WithHint(fmt.Errorf(format, args...), hint)}
}

func (f *failure) text() string { return "grantfs: " + f.Error() + "\n" }

func (f *failure) write(w http.ResponseWriter) {
	http.Error(w, strings.TrimSuffix(f.text(), "\n"), f.status)
}

// writeRaw answers on a connection that is about to close. Clients drop the body of a failed CONNECT but several show
// its status line, so the text goes there too.
func (f *failure) writeRaw(w io.Writer) {
	reply := http.Response{
		ProtoMajor: 1, ProtoMinor: 1, StatusCode: f.status, Close: true,
		Status:        fmt.Sprintf("%s (%s)", http.StatusText(f.status), strings.Join(strings.Fields(f.text()), " ")),
		Header:        http.Header{"Content-Type": {"text/plain; charset=utf-8"}},
		ContentLength: int64(len(f.text())), Body: io.NopCloser(strings.NewReader(f.text())),
	}
	var whole strings.Builder
	_ = reply.Write(&whole)
	_, _ = io.WriteString(w, whole.String()) // fails only if the client has gone
}
