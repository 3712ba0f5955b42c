package process

import (
	"context"
	"fmt"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/grantfs/grantfs/grantd/api"
)

// WithUser starts the process as a user of the image, in that user's groups and none of the image's own user's.
func WithUser(user string) oci.SpecOpts {
	return func(ctx context.Context, client oci.Client, c *containers.Container, s *oci.Spec) error {
		s.Process.User.AdditionalGids = nil
		if err := oci.WithUser(user)(ctx, client, c, s); err != nil {
			return api.WithHint(fmt.Errorf("cannot run as %q: %w", user, err), "name a user in the image's /etc/passwd, or give UID[:GID]")
		}
		return oci.WithAdditionalGIDs(fmt.Sprint(s.Process.User.UID))(ctx, client, c, s)
	}
}
