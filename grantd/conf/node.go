package conf

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// NodeFile is where a node's configuration is by default.
const NodeFile = "/etc/grantfs/node.yaml"

// minFreezeAfter is twice the interval of grantd's heartbeats. With less, a healthy run would freeze between two of them.
const minFreezeAfter = 2 * time.Second

// minFilesInMemory keeps cuts from being so small that their round trips are all that a run does.
const minFilesInMemory = 1000

// Node is the configuration of a machine that mounts workspaces or calls grantd.
type Node struct {
	// Grantd is the path of grantd's socket, or its https:// URL.
	Grantd string `json:"grantd" yaml:"grantd"`
	// Serve is the path of the sandbox service's socket, or its https:// URL.
	Serve string `json:"serve,omitempty" yaml:"serve"`
	// CAFile holds the certificates that a remote grantd's, and service's, must chain to. Empty means the system's.
	CAFile string `json:"ca_file,omitempty" yaml:"ca_file"`
	// CredentialFile holds the API key or OIDC token to present to a remote grantd.
	CredentialFile string `json:"credential_file,omitempty" yaml:"credential_file"`
	// StateDir holds staged changes and the cache.
	StateDir string `json:"state_dir" yaml:"state_dir"`
	// CacheSize bounds the cache that the node's runs share.
	CacheSize Size `json:"cache_size" yaml:"cache_size" conf:"nonzero"`
	// FilesInMemory is how many files and directories a run keeps in memory. A tenth as many changes start a cut early.
	FilesInMemory int `json:"files_in_memory,omitempty" yaml:"files_in_memory" conf:"nonzero"`
	// HostPaths are the files and directories of the node that a client may mount into a sandbox.
	HostPaths []string `json:"host_paths,omitempty" yaml:"host_paths"`
	// SessionNamespace is the Kubernetes namespace in which only the sandbox service makes pods.
	SessionNamespace string `json:"session_namespace,omitempty" yaml:"session_namespace"`

	// PublishEvery is the time between cuts while a run has changes.
	PublishEvery time.Duration `json:"publish_every" yaml:"publish_every" conf:"nonzero"`
	// PublishDeadline is how long a run's last publish waits for the store.
	PublishDeadline time.Duration `json:"publish_deadline" yaml:"publish_deadline" conf:"nonzero"`
	// RefreshEvery is how soon a run sees changes made to the bucket by other tools.
	RefreshEvery time.Duration `json:"refresh_every" yaml:"refresh_every" conf:"nonzero"`
	// FreezeAfter is how long a run goes on while cut off from grantd.
	FreezeAfter time.Duration `json:"freeze_after" yaml:"freeze_after" conf:"nonzero"`

	// EgressAddresses are the loopback, private and other special ranges at which a grant's hosts may be reached.
	EgressAddresses []netip.Prefix `json:"egress_addresses,omitempty" yaml:"egress_addresses"`
	// EgressProxy is a company proxy through which a grant's hosts are reached.
	EgressProxy Proxy `json:"egress_proxy,omitempty" yaml:"egress_proxy"`
	// EgressProxyCredentialFile holds its USER:PASSWORD. A Node is copied to many places, so it holds no credential itself.
	EgressProxyCredentialFile string `json:"egress_proxy_credential_file,omitempty" yaml:"egress_proxy_credential_file"`
	// EgressNoProxy lists the hosts that are reached without it, as in NO_PROXY.
	EgressNoProxy []string `json:"egress_no_proxy,omitempty" yaml:"egress_no_proxy"`
}

// Proxy is the URL of an HTTP proxy.
type Proxy string

// UnmarshalText implements encoding.TextUnmarshaler. Its error does not repeat the text, which may hold a password.
func (p *Proxy) UnmarshalText(text []byte) error {
	u, err := url.Parse(string(text))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RequestURI() != "/" || u.Fragment != "" {
		return errors.New("write http://HOST:PORT or the same with https, and put USER:PASSWORD in the file that egress_proxy_credential_file names")
	}
	*p = Proxy(text)
	return nil
}

// LoadNode reads a node's configuration and fills in the defaults. The empty path means the file that
// GRANTFS_NODE_CONFIG names, else NodeFile, which may be absent. GRANTD_ADDR overrides the file's address.
// Relative paths in the file are from its directory, and are returned absolute.
func LoadNode(path string) (Node, error) {
	path = cmp.Or(path, os.Getenv("GRANTFS_NODE_CONFIG"))
	n, err := Load[Node](cmp.Or(path, NodeFile))
	if err != nil && (path != "" || !errors.Is(err, fs.ErrNotExist)) {
		return Node{}, err
	}
	n.Grantd = cmp.Or(n.Grantd, "/run/grantfs/grantd.sock")
	n.Serve = cmp.Or(n.Serve, "/run/grantfs/serve.sock")
	if strings.Contains(n.Serve, "://") && !strings.HasPrefix(n.Serve, "https://") {
		return Node{}, fmt.Errorf("%s: serve is neither the path of a socket nor an https:// URL", cmp.Or(path, NodeFile))
	}
	n.StateDir = cmp.Or(n.StateDir, "/var/lib/grantfs")
	n.CacheSize = cmp.Or(n.CacheSize, 10<<30)
	n.FilesInMemory = cmp.Or(n.FilesInMemory, 100_000)
	if n.FilesInMemory < minFilesInMemory {
		return Node{}, fmt.Errorf("%s: files_in_memory is %d and must be at least %d", cmp.Or(path, NodeFile), n.FilesInMemory, minFilesInMemory)
	}
	n.PublishEvery = cmp.Or(n.PublishEvery, 30*time.Second)
	n.PublishDeadline = cmp.Or(n.PublishDeadline, 10*time.Minute)
	n.RefreshEvery = cmp.Or(n.RefreshEvery, 30*time.Second)
	n.FreezeAfter = cmp.Or(n.FreezeAfter, 30*time.Second)
	if n.FreezeAfter < minFreezeAfter {
		return Node{}, fmt.Errorf("%s: freeze_after is %v and must be at least %v, because grantd sends a heartbeat only once a second",
			cmp.Or(path, NodeFile), n.FreezeAfter, minFreezeAfter)
	}
	err = makeAbsolute(filepath.Dir(cmp.Or(path, NodeFile)), &n.Grantd, &n.Serve, &n.CAFile, &n.CredentialFile, &n.StateDir, &n.EgressProxyCredentialFile)
	if address := os.Getenv("GRANTD_ADDR"); address != "" && err == nil {
		n.Grantd = address
		err = makeAbsolute(".", &n.Grantd)
	}
	return n, err
}

// makeAbsolute makes paths that are relative to dir absolute, because a Node is handed to processes that work elsewhere.
func makeAbsolute(dir string, paths ...*string) (err error) {
	for _, path := range paths {
		if *path != "" && !filepath.IsAbs(*path) && !strings.Contains(*path, "://") {
			*path, err = filepath.Abs(filepath.Join(dir, *path))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Dial returns a client for the node's grantd. It connects on first use.
func (n Node) Dial() (*api.Client, error) {
	return api.Dial(api.Endpoint{Addr: n.Grantd, CAFile: n.CAFile, CredentialFile: n.CredentialFile})
}
