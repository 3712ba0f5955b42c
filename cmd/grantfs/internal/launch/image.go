package launch

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/distribution/reference"
	dockerconfig "github.com/docker/cli/cli/config"

	"github.com/grantfs/grantfs/grantd/api"
)

// hostsDir is where containerd's clients look for a registry's mirrors and certificates.
const hostsDir = "/etc/containerd/certs.d"

// Image returns the named image, ready to run. It pulls one that the node lacks. With a digest it returns that very
// image, whatever the name has come to stand for.
func (c *Client) Image(ctx context.Context, name, digest string) (containerd.Image, error) {
	ctx = namespaces.WithNamespace(ctx, c.containerd.DefaultNamespace())
	ref, err := reference.ParseDockerRef(name)
	if err == nil && digest != "" {
		ref, err = reference.ParseDockerRef(ref.Name() + "@" + digest)
	}
	if err != nil {
		return nil, api.WithHint(fmt.Errorf("%q is not the name of an image: %w", name, err),
			"write it as [REGISTRY/]NAME[:TAG], before the command")
	}
	image, err := c.find(ctx, ref.String(), digest)
	if errdefs.IsNotFound(err) {
		return c.pull(ctx, ref.String())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot look up image %s: %w", ref, err)
	}
	unpacked, err := image.IsUnpacked(ctx, snapshotter)
	if err == nil && !unpacked {
		err = image.Unpack(ctx, snapshotter)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot unpack image %s: %w", ref, err)
	}
	return image, nil
}

func (c *Client) find(ctx context.Context, ref, digest string) (containerd.Image, error) {
	if digest == "" {
		return c.containerd.GetImage(ctx, ref)
	}
	images, err := c.containerd.ListImages(ctx, "target.digest=="+digest)
	if len(images) == 0 {
		return nil, cmp.Or[error](err, errdefs.ErrNotFound)
	}
	sameName := slices.IndexFunc(images, func(i containerd.Image) bool { return repositoryOf(i.Name()) == repositoryOf(ref) })
	return images[max(0, sameName)], nil
}

func (c *Client) pull(ctx context.Context, ref string) (containerd.Image, error) {
	c.notef("pulling %s", ref)
	// The resolver logs each attempt; the outcome is all that the user needs.
	log.L.Logger.SetLevel(log.ErrorLevel)
	hosts := config.ConfigureHosts(ctx, config.HostOptions{HostDir: config.HostDirFromRoot(hostsDir), Credentials: login})
	image, err := c.containerd.Pull(ctx, ref, containerd.WithPullUnpack, containerd.WithPullSnapshotter(snapshotter),
		containerd.WithResolver(docker.NewResolver(docker.ResolverOptions{Hosts: hosts})))
	if err != nil {
		return nil, api.WithHint(fmt.Errorf("cannot pull %s: %w", ref, err),
			"check the name; if the registry wants a login, run `docker login` or `nerdctl login` as this user, or set DOCKER_CONFIG")
	}
	return image, nil
}

// login returns what Docker's configuration has for a registry, itself or through a credential helper. A secret without a
// user is a token.
func login(host string) (user, secret string, err error) {
	file, err := dockerconfig.Load(dockerconfig.Dir())
	if err != nil {
		return "", "", err
	}
	if host == "registry-1.docker.io" {
		host = "https://index.docker.io/v1/" // the name under which Docker keeps its own registry's login
	}
	auth, err := file.GetAuthConfig(host)
	if auth.IdentityToken != "" {
		return "", auth.IdentityToken, err
	}
	return auth.Username, auth.Password, err
}
