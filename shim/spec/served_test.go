package spec

import (
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestOnlyTheServicesPodsRunAsAnyAgent(t *testing.T) {
	for _, c := range []struct{ trusted, namespace, session, keys, want string }{
		{"served", "served", "s", "k", "other/builder"},
		{"served", "served", "s", "", "served/other/builder"},
		{"served", "served", "", "k", "refused"},
		{"served", "tenant", "s", "k", "refused"},
		{"served", "tenant", "s", "", "tenant/other/builder"},
		{"", "served", "s", "k", "refused"},
		{"", "", "s", "k", "refused"},
	} {
		s := &specs.Spec{Annotations: map[string]string{
			GrantAnnotation: "token", AgentAnnotation: "other/builder", UserAnnotation: "root", podImageAnnotation: "image",
			namespaceAnnotation: c.namespace, SessionAnnotation: c.session, ControlAnnotation: c.keys,
		}}
		r, err := ReadRequest(s, "id")
		if err != nil {
			t.Fatal(err)
		}
		served, err := ReadServed(s, c.trusted, &r)
		if err != nil {
			r.Audience = "refused"
		}
		if r.Audience != c.want || (served.User != "") != (c.want == "other/builder") {
			t.Errorf("%+v: got the agent %s, and %+v", c, r.Audience, served)
		}
	}
}
