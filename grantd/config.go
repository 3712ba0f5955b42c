package grantd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker/models"
	"github.com/grantfs/grantfs/grantd/internal/broker/source"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/webhook"
)

// ConfigFile is where grantd's configuration is by default.
const ConfigFile = "/etc/grantfs/grantd.yaml"

// The stores that are not named by a URL.
const (
	StoreBuiltin = "builtin"
	StoreAWS     = "aws"
)

// Config says how grantd runs. A zero field means the default.
type Config struct {
	Socket   string `yaml:"socket"`
	StateDir string `yaml:"state_dir"`
	// Store is StoreBuiltin, StoreAWS or the URL of an S3 service.
	Store string `yaml:"store" conf:"nonzero"`
	// Ledger is the URL of a PostgreSQL database that replicas share. The default is SQLite, in the state directory.
	Ledger string `yaml:"ledger" conf:"nonzero"`
	// KMSKey is the key with which the store is to encrypt all that grantd writes.
	KMSKey string `yaml:"kms_key" conf:"nonzero"`
	// SoleWriter promises that nothing else writes to the workspaces, so that a store which ignores conditions will do.
	SoleWriter bool `yaml:"sole_writer"`
	// History is how long replaced versions are kept.
	History conf.Duration `yaml:"history" conf:"nonzero"`
	// Retention is how long a run is kept after its end. The default is for ever.
	Retention conf.Duration `yaml:"retention" conf:"nonzero"`
	// LostAfter is how long a run's node may be silent before the run is marked lost.
	LostAfter conf.Duration `yaml:"lost_after" conf:"nonzero"`
	// Sandboxes is where a session that names no workspace gets one.
	Sandboxes grant.Workspace `yaml:"sandboxes"`
	// Policy is the path of the policy file.
	Policy string `yaml:"policy" conf:"nonzero"`
	TLS    TLS    `yaml:"tls"`
	// Monitor is the address at which metrics, health and readiness are served in plain HTTP.
	Monitor string `yaml:"monitor"`
	// Console is the loopback address at which this machine's users reach the console. The default is a free port.
	Console string `yaml:"console"`
	// SecretsKeyFile holds the key that encrypts the secrets and the signing key in the ledger. Replicas need the same one.
	SecretsKeyFile string `yaml:"secrets_key_file"`
	// Models are the providers that runs may call, in order of preference.
	Models []models.Provider `yaml:"models"`
	// Source lists the git hosts that runs may reach.
	Source []source.Host `yaml:"source"`
	// Webhooks are told of what needs a person.
	Webhooks []webhook.Hook `yaml:"webhooks"`

	// AccessKey and SecretKey replace the standard AWS credential chain, for a program that embeds grantd.
	AccessKey string `yaml:"-"`
	SecretKey string `yaml:"-"`
}

// TLS says where and with what certificate the API is served to other machines.
type TLS struct {
	Listen   string `yaml:"listen"`
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
}

// LoadConfig reads a configuration file, in which relative paths start from its directory. The empty path means
// ConfigFile, which may be absent.
func LoadConfig(path string) (Config, error) {
	file := cmp.Or(path, ConfigFile)
	c, err := conf.Load[Config](file)
	if err != nil && (path != "" || !errors.Is(err, fs.ErrNotExist)) {
		return Config{}, err
	}
	for _, p := range []*string{&c.Socket, &c.StateDir, &c.Policy, &c.SecretsKeyFile, &c.TLS.CertFile, &c.TLS.KeyFile} {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = filepath.Join(filepath.Dir(file), *p)
		}
	}
	return c, nil
}

// withDefaults returns c with its defaults filled in, or what is wrong with it.
func (c Config) withDefaults() (Config, error) {
	if addr := os.Getenv("GRANTD_ADDR"); !strings.Contains(addr, "://") {
		c.Socket = cmp.Or(c.Socket, addr)
	}
	c.Socket = cmp.Or(c.Socket, "/run/grantfs/grantd.sock")
	c.Store = cmp.Or(c.Store, StoreBuiltin)
	c.Sandboxes = cmp.Or(c.Sandboxes, grant.Workspace{Bucket: "sandboxes"})
	c.History = cmp.Or(c.History, conf.Duration(7*24*time.Hour))
	c.LostAfter = cmp.Or(c.LostAfter, conf.Duration(2*time.Minute))
	switch {
	case strings.HasPrefix(c.Store, "s3://"):
		return c, api.WithHint(fmt.Errorf("the store %q is a bucket", c.Store),
			"the store is aws or an S3 service's https:// URL; each grant names its bucket with --workspace")
	case c.Store != StoreBuiltin && c.Store != StoreAWS && !strings.Contains(c.Store, "://"):
		return c, fmt.Errorf("the store %q is not builtin, aws or the URL of an S3 service", c.Store)
	case c.Store == StoreBuiltin && c.KMSKey != "":
		return c, errors.New("kms_key needs another store, because the built-in one cannot encrypt")
	case min(c.History, c.LostAfter) < conf.Duration(100*time.Millisecond):
		return c, errors.New("history and lost_after must each be at least 100ms")
	case c.Retention != 0 && c.Retention < c.History:
		return c, api.WithHint(errors.New("retention is shorter than history, and a removed run cannot be undone"),
			"raise retention, or lower history")
	case c.TLS != TLS{} && (c.TLS.Listen == "" || c.TLS.CertFile == "" || c.TLS.KeyFile == ""):
		return c, errors.New("tls needs all of listen, cert_file and key_file")
	case c.TLS != TLS{} && c.Policy == "":
		return c, errors.New("tls needs a policy, with the api_keys or issuers that identify callers")
	}
	err := cmp.Or(c.checkLedger(), c.checkConsole(), webhook.Check(c.Webhooks))
	if err != nil {
		return c, err
	}
	c.StateDir, err = filepath.Abs(cmp.Or(c.StateDir, "/var/lib/grantfs"))
	c.SecretsKeyFile = cmp.Or(c.SecretsKeyFile, c.private("secrets.key"))
	return c, err
}

// checkLedger refuses what replicas cannot share. No message quotes the URL, which may hold a password.
func (c Config) checkLedger() error {
	switch {
	case c.Ledger == "":
	case !ledger.IsURL(c.Ledger):
		return api.WithHint(errors.New("ledger is not a postgres:// URL"),
			"leave it out to keep the ledger in SQLite, in the state directory")
	case c.Store == StoreBuiltin:
		return api.WithHint(errors.New("cannot use the built-in store with a PostgreSQL ledger: each replica would have buckets of its own"),
			"set store to aws or to the URL of an S3 service")
	case c.SoleWriter:
		return api.WithHint(errors.New("cannot use sole_writer with a PostgreSQL ledger: only the store's conditions can stop a replica that has stalled"),
			"use a store with conditional writes, or one grantd with SQLite")
	case c.SecretsKeyFile == "":
		return api.WithHint(errors.New("a PostgreSQL ledger needs secrets_key_file, with the same key on every replica"),
			"`openssl rand -hex 32` makes one")
	}
	return nil
}

// private returns a path in grantd's own subdirectory of the state directory. The node uses the rest.
func (c Config) private(name string) string { return filepath.Join(c.StateDir, "grantd", name) }
