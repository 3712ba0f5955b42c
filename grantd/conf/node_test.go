package conf_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/conf"
)

func TestFreezeAfterMustOutlastAHeartbeat(t *testing.T) {
	path := filepath.Join(t.TempDir(), "node.yaml")
	for value, refused := range map[string]bool{"500ms": true, "1s": true, "2s": false} {
		if err := os.WriteFile(path, []byte("freeze_after: "+value), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := conf.LoadNode(path)
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), "at least 2s") {
			t.Errorf("%s: %v", value, err)
		}
	}
}

func TestNodeEgress(t *testing.T) {
	const text = "egress_addresses: [10.1.0.0/16, 'fd12::/64']\negress_proxy: http://proxy:3128\negress_no_proxy: .corp.test\n"
	node, err := conf.Decode[conf.Node]("node.yaml", []byte(text))
	got := fmt.Sprintln(node.EgressAddresses, node.EgressProxy, node.EgressNoProxy)
	if err != nil || got != "[10.1.0.0/16 fd12::/64] http://proxy:3128 [.corp.test]\n" {
		t.Errorf("got %s, %v", got, err)
	}
	for _, bad := range []string{
		"egress_addresses: [10.1.0.1]", "egress_addresses: [corp.test]", "egress_proxy: proxy:3128", "egress_proxy: ''",
		"egress_proxy: http://me:hunter2@proxy:3128",
		"egress_proxy: socks5://me:hunter2@proxy", "egress_proxy: http://me:hunter2%@proxy", "egress_proxy: http://me:1/hunter2@proxy",
	} {
		key, _, _ := strings.Cut(bad, ":")
		_, err := conf.Decode[conf.Node]("node.yaml", []byte(bad))
		if err == nil || !strings.Contains(err.Error(), key) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", bad, err)
		}
	}
}
