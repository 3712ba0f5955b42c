package shim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	runcoptions "github.com/containerd/containerd/api/types/runc/options"
	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	"github.com/containerd/typeurl/v2"
	"github.com/pelletier/go-toml/v2"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/shim/spec"
)

// runtimeOptions are what a client sends to a runtime: options for runc, and where to find the node's configuration.
type runtimeOptions struct {
	runc    *runcoptions.Options
	generic *runtimeoptions.Options
}

func readOptions(sent *anypb.Any) (runtimeOptions, error) {
	o := runtimeOptions{&runcoptions.Options{}, &runtimeoptions.Options{}}
	if len(sent.GetValue()) == 0 {
		return o, nil
	}
	decoded, err := typeurl.UnmarshalAny(sent)
	if err != nil {
		return o, fmt.Errorf("cannot read the runtime options: %w", err)
	}
	switch options := decoded.(type) {
	case *runcoptions.Options:
		o.runc = options
	case *runtimeoptions.Options:
		o.generic = options
		if options.GetTypeUrl() != spec.NodeOptions {
			err = readHandlerOptions(options.GetConfigBody(), o.runc)
		}
	default:
		err = fmt.Errorf("cannot use runtime options of type %s", sent.GetTypeUrl())
	}
	return o, err
}

// readHandlerOptions reads the table `options` of a handler in containerd's configuration, which has runc's keys.
func readHandlerOptions(body []byte, runc *runcoptions.Options) error {
	table := struct {
		*runcoptions.Options
		ConfigPath, TypeURL string // containerd has acted on these
	}{Options: runc}
	err := toml.NewDecoder(bytes.NewReader(body)).DisallowUnknownFields().Decode(&table)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		err = fmt.Errorf("runc has no option %q", strings.Join(unknown.Errors[0].Key(), "."))
	}
	if err != nil {
		return api.WithHint(fmt.Errorf("cannot use the handler's options: %w", err),
			"correct them in containerd's configuration, and restart containerd; grantfs's own settings go in "+conf.NodeFile)
	}
	return nil
}

// forRunc returns the options for runc's service, which panics on any type but its own.
func (o runtimeOptions) forRunc(cgroupsPath string) (*anypb.Any, error) {
	// Clients name their cgroup driver only to runtimes called runc, but systemd's shows in the path: SLICE:PREFIX:NAME.
	if !strings.HasPrefix(cgroupsPath, "/") && strings.Count(cgroupsPath, ":") == 2 {
		o.runc.SystemdCgroup = true
	}
	return typeurl.MarshalAnyToProto(o.runc)
}

// node returns the node's configuration.
func (o runtimeOptions) node() (node conf.Node, err error) {
	if o.generic.GetTypeUrl() != spec.NodeOptions {
		return conf.LoadNode(o.generic.GetConfigPath())
	}
	err = json.Unmarshal(o.generic.GetConfigBody(), &node)
	return node, err
}
