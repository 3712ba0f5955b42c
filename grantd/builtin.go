package grantd

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/renameio/v2"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	storeProgram   = "grantfs-store"
	builtinFile    = "store.json"
	builtinVersion = 1
)

// Builtin is how to reach the built-in store.
type Builtin struct {
	Version   int    `json:"version"`
	Address   string `json:"address"`
	AccessKey string `json:"access_key"`
	SecretKey string `json:"secret_key"`
}

// URL returns the store's S3 endpoint.
func (b Builtin) URL() string { return "http://" + b.Address }

// id identifies the store in cache keys. Its address would not do, since the port can change.
func (b Builtin) id() string { return fmt.Sprintf("builtin-%.8x", sha256.Sum256([]byte(b.AccessKey))) }

// FindBuiltin returns the built-in store of the grantd that runs with a configuration.
func FindBuiltin(ctx context.Context, config Config) (Builtin, error) {
	config, err := config.withDefaults()
	if err != nil {
		return Builtin{}, err
	}
	client, err := api.New(config.Socket)
	if err != nil {
		return Builtin{}, err
	}
	// grantd answers once its store is up.
	if _, err := client.Keys(ctx); err != nil {
		return Builtin{}, err
	}
	b, err := readBuiltin(config.private(builtinFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return b, api.WithHint(fmt.Errorf("%s holds no built-in store", config.StateDir),
			"give the same --config and --state-dir as to `grantd serve`")
	case errors.Is(err, fs.ErrPermission):
		return b, api.WithHint(err, "run this as root")
	}
	return b, err
}

func readBuiltin(path string) (b Builtin, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return b, err
	}
	if err := json.Unmarshal(text, &b); err != nil || b.Version != builtinVersion {
		return b, api.WithHint(fmt.Errorf("%s is damaged or from a newer grantd", path),
			"remove it to get new keys for the same buckets")
	}
	return b, nil
}

// startBuiltin starts the store, on the same port and with the same keys as last time if it can, and keeps it running.
func (d *Daemon) startBuiltin() (Builtin, error) {
	program, err := findStoreProgram()
	if err != nil {
		return Builtin{}, err
	}
	file := d.config.private(builtinFile)
	b, err := readBuiltin(file)
	if errors.Is(err, fs.ErrNotExist) {
		b, err = Builtin{Version: builtinVersion, AccessKey: rand.Text(), SecretKey: rand.Text()}, nil
	}
	if err != nil {
		return b, err
	}
	b.Address, err = freeAddress(b.Address)
	if err != nil {
		return b, err
	}
	text, err := json.Marshal(b)
	if err != nil {
		return b, err
	}
	if err := renameio.WriteFile(file, text, 0o600); err != nil {
		return b, err
	}
	started := make(chan error, 1)
	d.background(func(ctx context.Context) { d.supervise(ctx, program, b, started) })
	return b, <-started
}

func findStoreProgram() (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), storeProgram)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(storeProgram)
	if err != nil {
		return "", api.WithHint(fmt.Errorf("cannot find %s beside grantd or on PATH", storeProgram),
			"install it, or use --store aws or --store URL")
	}
	return path, nil
}

// freeAddress returns last if nothing is listening there, and otherwise another loopback address.
func freeAddress(last string) (string, error) {
	const anyPort = "127.0.0.1:0"
	listen := func(address string) (net.Listener, error) {
		return new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	}
	// The store of a grantd that was just killed takes a moment to release its port.
	l, err := backoff.Retry(context.Background(), func() (net.Listener, error) { return listen(cmp.Or(last, anyPort)) },
		backoff.WithBackOff(backoff.NewConstantBackOff(20*time.Millisecond)), backoff.WithMaxTries(25))
	if err != nil {
		l, err = listen(anyPort)
		if err != nil {
			return "", fmt.Errorf("the built-in store needs a loopback port: %w", err)
		}
	}
	return l.Addr().String(), l.Close()
}

// supervise runs the store until ctx ends, and sends the result of its first start to started.
func (d *Daemon) supervise(ctx context.Context, program string, b Builtin, started chan<- error) {
	// The kernel kills the child when the thread that started it ends, so that thread must last as long as grantd.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := func() (*exec.Cmd, error) { return startStore(ctx, program, d.config.private("store"), b) }
	cmd, err := start()
	started <- err
	if err != nil {
		return
	}
	for err == nil {
		err = cmd.Wait()
		if ctx.Err() != nil {
			return
		}
		d.log.Warn("starting the built-in store again", "after", err)
		cmd, err = backoff.Retry(ctx, start, backoff.WithMaxTries(5))
	}
	// Continuing would send workspaces to whatever else may have taken the port.
	d.fail(err)
}

// startStore returns the store's process once it is listening.
func startStore(ctx context.Context, program, dir string, b Builtin) (*exec.Cmd, error) {
	cmd := exec.CommandContext(ctx, program, "-sync", dir, b.Address)
	cmd.Env = []string{"AWS_ACCESS_KEY_ID=" + b.AccessKey, "AWS_SECRET_ACCESS_KEY=" + b.SecretKey}
	cmd.Stderr = os.Stderr
	// In a group of its own the store does not get Ctrl-C, and serves grantd's last calls.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		return nil, fmt.Errorf("the built-in store did not start: %w", cmp.Or(cmd.Wait(), err))
	}
	return cmd, nil
}
