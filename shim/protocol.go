package shim

// containerd changed both how it starts a shim (in 2.3) and the name of the task service (in 2.0). The libraries speak
// only the newer forms; this file adds the older ones, which distributions still ship.

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	bootapi "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// answerOldStart starts a shim if args are a start command in the older form, and reports whether they were.
func answerOldStart(ctx context.Context, m manager, args []string) (bool, error) {
	if len(args) == 0 || args[len(args)-1] != "start" {
		return false, nil
	}
	var old, sent bootapi.BootstrapParams
	flags := flag.NewFlagSet("start", flag.ContinueOnError)
	flags.StringVar(&old.Namespace, "namespace", "", "")
	flags.StringVar(&old.InstanceID, "id", "", "")
	flags.StringVar(&old.ContainerdGrpcAddress, "address", "", "")
	flags.StringVar(&old.ContainerdBinary, "publish-binary", "", "")
	debug := flags.Bool("debug", false, "")
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return false, err
	}
	flags.SetOutput(io.Discard)
	// Flags that we do not know can only come from a newer containerd.
	if flags.Parse(args) != nil || proto.Unmarshal(input, &sent) == nil && sent.GetInstanceID() == old.GetInstanceID() {
		return false, unread(input)
	}
	if *debug {
		old.LogLevel = bootapi.LogLevel_LOG_LEVEL_DEBUG
	}
	var options anypb.Any
	if err := errors.Join(proto.Unmarshal(input, &options), old.AddExtension(&options)); err != nil {
		return false, fmt.Errorf("cannot read the runtime options: %w", err)
	}
	started, err := m.Start(namespaces.WithNamespace(ctx, old.GetNamespace()), &old)
	if err != nil {
		return false, err
	}
	// A restarted containerd finds the shim through this file.
	if err := os.WriteFile("address", []byte(started.GetAddress()), 0o600); err != nil {
		return false, err
	}
	_, err = fmt.Print(started.GetAddress())
	return true, err
}

// unread puts input back on standard input, for the library.
func unread(input []byte) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	os.Stdin = r
	go func() {
		defer w.Close()
		_, _ = w.Write(input) // the library reports input that is cut short
	}()
	return nil
}

// RegisterTTRPC serves the task API under both of its names. The messages are the same on the wire.
func (s *service) RegisterTTRPC(server *ttrpc.Server) error {
	methods := map[string]ttrpc.Method{
		"Create": method(s.Create), "Start": method(s.Start), "Exec": method(s.Exec), "Update": method(s.Update),
		"State": method(s.State), "Pids": method(s.Pids), "Kill": method(s.Kill), "Wait": method(s.Wait),
		"Pause": method(s.Pause), "Resume": method(s.Resume), "Checkpoint": method(s.Checkpoint),
		"Delete": method(s.Delete), "Shutdown": method(s.Shutdown),
		"ResizePty": method(s.runc.ResizePty), "CloseIO": method(s.runc.CloseIO),
		"Stats": method(s.runc.Stats), "Connect": method(s.runc.Connect),
	}
	for _, name := range []string{"containerd.task.v2.Task", "containerd.task.v3.Task"} {
		server.RegisterService(name, &ttrpc.ServiceDesc{Methods: methods})
	}
	return nil
}

func method[In, Out any](call func(context.Context, *In) (*Out, error)) ttrpc.Method {
	return func(ctx context.Context, unmarshal func(any) error) (any, error) {
		in := new(In)
		if err := unmarshal(in); err != nil {
			return nil, err
		}
		return call(ctx, in)
	}
}
