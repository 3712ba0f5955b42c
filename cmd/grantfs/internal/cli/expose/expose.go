// Package expose listens on this machine for connections to a sandbox's ports. It does so as the user, who could open those
// ports anyway, and not as the service.
package expose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/shim/control"
)

const (
	// Command is the hidden command that serves a detached session's ports.
	Command = "forward-ports"
	// CheckEvery is how often that looks whether the session has ended.
	CheckEvery = time.Second
	// firstFile is the descriptor of a process's first extra file.
	firstFile = 3
)

// Port is a port of a sandbox, and where this machine listens for it.
type Port struct {
	Number   uint16
	address  string
	listener *net.TCPListener
}

// Parse reads [[ADDRESS:]HOSTPORT:]PORT.
func Parse(typed string) (p Port, err error) {
	host, outer, inner := "127.0.0.1", typed, typed
	if i := strings.LastIndex(typed, ":"); i >= 0 {
		outer, inner = typed[:i], typed[i+1:]
	}
	if strings.Contains(outer, ":") {
		host, outer, err = net.SplitHostPort(outer)
	}
	_, outerErr := grant.ParsePort(outer)
	number, innerErr := grant.ParsePort(inner)
	if cmp.Or(err, outerErr, innerErr) != nil || host == "" {
		return p, fmt.Errorf("--expose %.80q is not [[ADDRESS:]HOSTPORT:]PORT, such as 3000, 8080:80 or 0.0.0.0:8080:80", typed)
	}
	return Port{Number: number, address: net.JoinHostPort(host, outer)}, nil
}

// Ports are those of one sandbox.
type Ports []Port

// Rules returns what a grant needs for them.
func (ports Ports) Rules() (rules []string) {
	for _, p := range ports {
		rules = append(rules, strconv.Itoa(int(p.Number)))
	}
	return rules
}

// Check refuses a grant that does not expose them all.
func (ports Ports) Check(claims *grant.Claims) error {
	for _, p := range ports {
		if !claims.Exposes(p.Number) {
			return api.WithHint(fmt.Errorf("grant %s does not expose port %d", claims.ShortID(), p.Number),
				fmt.Sprintf("mint with --expose %d, which the policy must allow", p.Number))
		}
	}
	return nil
}

// Listen opens the ports on this machine.
func (ports Ports) Listen() error {
	for i, p := range ports {
		listener, err := net.Listen("tcp", p.address)
		// A session that has just been stopped keeps its ports for a moment.
		for until := time.Now().Add(2 * CheckEvery); errors.Is(err, syscall.EADDRINUSE) && time.Now().Before(until); {
			time.Sleep(CheckEvery / 20)
			listener, err = net.Listen("tcp", p.address)
		}
		if err != nil {
			return api.WithHint(fmt.Errorf("cannot expose port %d: %w", p.Number, err), fmt.Sprintf("choose another with --expose HOSTPORT:%d", p.Number))
		}
		ports[i].listener = listener.(*net.TCPListener)
	}
	return nil
}

// Serve passes connections to a sandbox in the background, until ctx ends.
func (ports Ports) Serve(ctx context.Context, sandbox control.Client) {
	for _, p := range ports {
		context.AfterFunc(ctx, func() { _ = p.listener.Close() })
		go func() {
			for {
				conn, err := p.listener.AcceptTCP()
				switch {
				case errors.Is(err, net.ErrClosed):
					return
				case err != nil: // such as too many open files
					time.Sleep(CheckEvery)
				default:
					go pass(ctx, conn, sandbox, p.Number)
				}
			}
		}()
	}
}

func pass(ctx context.Context, outer *net.TCPConn, sandbox control.Client, port uint16) {
	defer outer.Close()
	inner, err := sandbox.DialPort(ctx, port)
	if err != nil {
		_ = outer.SetLinger(0) // so that the client sees a reset, and not an empty reply
		return
	}
	defer inner.Close()
	go func() {
		if _, err := io.Copy(inner, outer); err != nil {
			_ = inner.Close()
		} else {
			_ = inner.CloseWrite()
		}
	}()
	_, _ = io.Copy(outer, inner) // either side may end the connection in any way
}

// Detach hands the listeners to a process that outlasts this one. That runs Command with flags, the session's id and the
// ports' numbers.
func (ports Ports) Detach(session string, flags ...string) error {
	if len(ports) == 0 {
		return nil
	}
	cmd := exec.Command("/proc/self/exe", append(append(append([]string{Command}, flags...), session), ports.Rules()...)...)
	cmd.Args[0], cmd.SysProcAttr = os.Args[0], &syscall.SysProcAttr{Setsid: true}
	for _, p := range ports {
		file, err := p.listener.File()
		if err != nil {
			return err
		}
		defer file.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	return cmd.Start()
}

// Inherit returns the ports that Detach has handed to this process.
func Inherit(numbers []string) (Ports, error) {
	ports := make(Ports, len(numbers))
	for i, text := range numbers {
		number, err := grant.ParsePort(text)
		if err != nil {
			return nil, err
		}
		file := os.NewFile(uintptr(firstFile+i), text)
		listener, err := net.FileListener(file)
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
		ports[i] = Port{Number: number, listener: listener.(*net.TCPListener)}
	}
	return ports, nil
}
