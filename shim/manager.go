package shim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	bootapi "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	"github.com/containerd/containerd/api/types"
	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	shimlib "github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/log"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/spec"
)

// manager starts shims as runc's does, and also recovers the runs of those that die.
type manager struct{ shimlib.Shim }

// Start is `shim start`. runc's manager looks for options of its own type only.
func (m manager) Start(ctx context.Context, params *bootapi.BootstrapParams) (*bootapi.BootstrapResult, error) {
	for _, extension := range params.GetExtensions() {
		if extension.GetValue().MessageIs(&runtimeoptions.Options{}) {
			options, err := readOptions(extension.GetValue())
			if err != nil {
				return nil, spec.EncodeRefusal(err)
			}
			extension.Value, err = anypb.New(options.runc)
			if err != nil {
				return nil, err
			}
		}
	}
	return m.Shim.Start(ctx, params)
}

// Info is `shim -info`, from which containerd learns whether a handler's runc can give a pod a user namespace.
func (m manager) Info(ctx context.Context, input io.Reader) (*types.RuntimeInfo, error) {
	data, err := io.ReadAll(input)
	if err != nil {
		return nil, err
	}
	var sent anypb.Any
	if err := proto.Unmarshal(data, &sent); err != nil {
		return nil, err
	}
	options, err := readOptions(&sent)
	if err != nil {
		return nil, err
	}
	forRunc, err := options.forRunc("")
	if err != nil {
		return nil, err
	}
	data, err = proto.Marshal(forRunc)
	if err != nil {
		return nil, err
	}
	return m.Shim.Info(ctx, bytes.NewReader(data))
}

// Stop is `shim delete`. containerd calls it in the bundle whenever it loses a shim's connection, allows it five
// seconds, and tells clients the status that it returns.
func (m manager) Stop(ctx context.Context, id string) (shimlib.StopStatus, error) {
	mark, markErr := readMarker(".")
	var status shimlib.StopStatus
	var err error
	if mark.Freezer != "" && mark.Exit == nil {
		// runsc would wait for ever for a frozen kernel to answer.
		if err := freezerAt(mark.Freezer).kill(); err != nil {
			log.G(ctx).WithError(err).Warn("cannot kill gVisor")
		}
	}
	if !mark.Deleted {
		status, err = m.Shim.Stop(ctx, id)
	}
	switch {
	case errors.Is(markErr, fs.ErrNotExist): // refused before there was a run
		return status, err
	case markErr != nil:
		return status, errors.Join(err, markErr)
	case mark.Exit != nil:
		return shimlib.StopStatus{Pid: int(mark.Exit.Pid), ExitStatus: int(mark.Exit.Status), ExitedAt: mark.Exit.At}, err
	}
	// runc's record may say 0, because the workload can have ended before the shim died.
	status.ExitStatus = receipt.StatusUnpublished
	if mark.InPod {
		m.stopPeers(ctx, id, mark.Run)
	}
	if err := run.Abandon(mark.Node, mark.Run); err != nil {
		log.G(ctx).WithError(err).Errorf("cannot hand run %s to recovery; run `grantfs recover`", mark.Run)
	}
	return status, err
}

// stopPeers ends a run's other containers, which must not go on writing while recovery captures them.
func (m manager) stopPeers(ctx context.Context, id, runID string) {
	bundles, err := os.ReadDir("..")
	for _, bundle := range bundles {
		if peer, _ := readMarker(filepath.Join("..", bundle.Name())); peer.Run == runID && bundle.Name() != id {
			_, stopErr := m.Shim.Stop(ctx, bundle.Name())
			err = errors.Join(err, stopErr)
		}
	}
	if err != nil {
		log.G(ctx).WithError(err).Warnf("cannot stop all containers of run %s", runID)
	}
}
