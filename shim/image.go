package shim

import (
	"cmp"
	"context"
	"time"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	"github.com/containerd/log"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/grantfs/grantfs/shim/spec"
)

const imagePatience = 5 * time.Second

// identifyImage asks containerd for whatever a container's annotations do not say of its image. What cannot be learnt
// stays empty.
func (s *service) identifyImage(id string, r *spec.Request) {
	if r.Image != "" && r.ImageDigest != "" {
		return
	}
	if err := s.askForImage(id, r); err != nil {
		log.L.WithError(err).Warnf("cannot identify the image of container %s", id)
	}
}

func (s *service) askForImage(id string, r *spec.Request) error {
	ctx, cancel := context.WithTimeout(s.background, imagePatience)
	defer cancel()
	conn, err := grpc.NewClient("unix:"+s.containerd, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	found, err := containersapi.NewContainersClient(conn).Get(ctx, &containersapi.GetContainerRequest{ID: id})
	if err != nil {
		return err
	}
	container := found.GetContainer()
	if r.Image = cmp.Or(r.Image, container.GetImage()); r.ImageDigest != "" {
		return nil
	}
	image, err := imagesapi.NewImagesClient(conn).Get(ctx, &imagesapi.GetImageRequest{Name: container.GetImage()})
	// A name that was set after the container was made may stand for another image.
	if err == nil && !image.GetImage().GetUpdatedAt().AsTime().After(container.GetCreatedAt().AsTime()) {
		r.ImageDigest = image.GetImage().GetTarget().GetDigest()
	}
	return err
}
