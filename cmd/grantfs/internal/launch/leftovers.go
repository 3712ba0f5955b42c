package launch

import (
	"context"
	"errors"
	"fmt"

	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"

	"github.com/grantfs/grantfs/fusefs/cache"
)

// bootLabel has the id of the boot in which Run made a container. Run would have removed it, had the machine stayed up.
const bootLabel = "io.grantfs.boot"

// RemoveLeftovers removes, in every namespace, the containers that Run made before this boot. What a run still has to capture
// outlasts its container.
func (c *Client) RemoveLeftovers(ctx context.Context) error {
	boot, err := cache.BootID()
	if err != nil {
		return err
	}
	all, err := c.containerd.NamespaceService().List(ctx)
	if err != nil {
		return err
	}
	filter := fmt.Sprintf("labels.%q,labels.%[1]q!=%q", bootLabel, boot)
	var failures []error
	for _, namespace := range all {
		ctx := namespaces.WithNamespace(ctx, namespace)
		left, err := c.containerd.Containers(ctx, filter)
		failures = append(failures, err)
		for _, container := range left {
			// Another recovery may have removed it first.
			if err := c.Remove(ctx, container.ID()); err != nil && !errdefs.IsNotFound(err) {
				failures = append(failures, fmt.Errorf("cannot remove container %s: %w", container.ID(), err))
			}
		}
	}
	return errors.Join(failures...)
}
