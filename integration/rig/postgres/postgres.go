// Package postgres runs the distribution's PostgreSQL for a test, on the loopback of the test's own namespaces.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"

	"github.com/grantfs/grantfs/integration/rig/isolate"
)

// The server's one user.
const (
	User     = "grantd"
	Password = "rig-ledger-password"
)

const (
	programs = "/var/cache/grantfs-test/postgres/usr/lib/postgresql/*/bin"
	nobody   = 65534 // PostgreSQL refuses to run as root
)

// Server is a PostgreSQL that can be stopped and started again, with the same address and data.
type Server struct {
	// Address is its host and port.
	Address string

	bin, dir  string
	process   *exec.Cmd
	databases atomic.Int64
}

// New starts a server whose files go with the namespaces.
func New() (*Server, error) {
	if !isolate.Inside() {
		return nil, errors.New("postgres: call isolate.Enter in TestMain")
	}
	found, _ := filepath.Glob(programs) // the pattern is well formed
	if len(found) == 0 {
		return nil, errors.New("PostgreSQL is not unpacked\n  hint: sudo make tools")
	}
	dir, err := os.MkdirTemp("", "postgres")
	if err != nil {
		return nil, err
	}
	s := &Server{bin: found[0], dir: dir}
	if err := errors.Join(os.Chown(dir, nobody, nobody), os.WriteFile(filepath.Join(dir, "password"), []byte(Password), 0o644)); err != nil {
		return nil, err
	}
	initdb := s.command("initdb", "--username", User, "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, out)
	}
	free, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s.Address = free.Addr().String()
	return s, errors.Join(free.Close(), s.Start())
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), args...)
	cmd.Dir, cmd.Env = s.dir, []string{"PGDATA=" + filepath.Join(s.dir, "data")}
	// A server that is killed would leave its shared memory on the host.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, Cloneflags: syscall.CLONE_NEWIPC}
	return cmd
}

// Start starts a server that has been stopped, and waits until it answers.
func (s *Server) Start() error {
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	host, port, _ := net.SplitHostPort(s.Address) // the address came from a listener, so it parses
	// The compiler's library is not installed, so a query that seemed costly enough to compile would fail.
	s.process = s.command("postgres", "-h", host, "-p", port, "-k", "", "--dynamic_shared_memory_type=mmap", "--max_connections=400", "--jit=off")
	s.process.Stdout, s.process.Stderr = log, log
	if err := s.process.Start(); err != nil {
		return err
	}
	_, err = backoff.Retry(context.Background(), func() (struct{}, error) { return struct{}{}, s.Exec("SELECT 1") },
		backoff.WithBackOff(backoff.NewConstantBackOff(20*time.Millisecond)), backoff.WithMaxElapsedTime(time.Minute))
	if err != nil {
		return fmt.Errorf("%w\n%s", err, s.log())
	}
	return nil
}

// Crash stops the server with no checkpoint, so that it starts again from its write-ahead log.
func (s *Server) Crash() error {
	return errors.Join(s.process.Process.Signal(syscall.SIGQUIT), s.process.Wait())
}

func (s *Server) log() string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log")) // empty if it never started
	return string(text)
}

// URL returns a database's URL, with the password.
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", User, Password, s.Address, database)
}

// Exec runs a statement outside any test's database.
func (s *Server) Exec(statement string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, s.URL("postgres"))
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statement)
	return errors.Join(err, conn.Close(ctx))
}

// NewDatabase returns the URL of an empty database.
func (s *Server) NewDatabase() (string, error) {
	name := fmt.Sprint("ledger", s.databases.Add(1))
	return s.URL(name), s.Exec("CREATE DATABASE " + name)
}
