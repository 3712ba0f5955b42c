package shim

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	runcoptions "github.com/containerd/containerd/api/types/runc/options"
	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	"github.com/containerd/typeurl/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/grantfs/grantfs/shim/spec"
)

func TestReadOptions(t *testing.T) {
	byDefault, named := filepath.Join(t.TempDir(), "default.yaml"), filepath.Join(t.TempDir(), "named.yaml")
	for file, text := range map[string]string{byDefault: "state_dir: /default", named: "state_dir: /named"} {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("GRANTFS_NODE_CONFIG", byDefault)
	for _, c := range []struct {
		sent                 proto.Message
		cgroupsPath, wantDir string
		want                 *runcoptions.Options
	}{
		{&runtimeoptions.Options{}, "/a:b:c", "/default", &runcoptions.Options{}},
		{&runtimeoptions.Options{}, "system.slice:nerdctl:c", "/default", &runcoptions.Options{SystemdCgroup: true}},
		{&runcoptions.Options{IoUid: 7}, "", "/default", &runcoptions.Options{IoUid: 7}},
		{
			&runtimeoptions.Options{ConfigBody: []byte("BinaryName = '/opt/runc'\nNoNewKeyring = true\nConfigPath = ''")},
			"", "/default", &runcoptions.Options{BinaryName: "/opt/runc", NoNewKeyring: true},
		},
		{&runtimeoptions.Options{ConfigPath: named}, "", "/named", &runcoptions.Options{}},
		{&runtimeoptions.Options{TypeUrl: spec.NodeOptions, ConfigBody: []byte(`{"state_dir":"/sent"}`)}, "", "/sent", &runcoptions.Options{}},
	} {
		sent, err := typeurl.MarshalAnyToProto(c.sent)
		if err != nil {
			t.Fatal(err)
		}
		options, err := readOptions(sent)
		node, nodeErr := options.node()
		forRunc, runcErr := options.forRunc(c.cgroupsPath)
		if err := errors.Join(err, nodeErr, runcErr); err != nil {
			t.Fatal(err)
		}
		var got runcoptions.Options
		if err := typeurl.UnmarshalTo(forRunc, &got); err != nil || node.StateDir != c.wantDir || !proto.Equal(&got, c.want) {
			t.Errorf("%v: got %s and %v, %v", c.sent, node.StateDir, &got, err)
		}
	}
}

func TestBadHandlerOptionsAreRefused(t *testing.T) {
	for body, want := range map[string]string{"state_dir = '/x'": `no option "state_dir"`, "SystemdCgroup = 'yes'": "SystemdCgroup"} {
		sent, err := anypb.New(&runtimeoptions.Options{ConfigBody: []byte(body)})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := readOptions(sent); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want one with %q", body, err, want)
		}
	}
}
