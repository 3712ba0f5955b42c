package shim

import (
	"cmp"
	"context"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	"github.com/containerd/log"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/grantfs/grantfs/shim/spec"
)

// imageTimeout is short because the start waits for the lookup, whose result is only recorded.
const imageTimeout = 5 * time.Second

// identifyImage finds out the image's name and digest where the container's annotations lack them. What cannot be found
// stays empty.
func (s *service) identifyImage(r *taskapi.CreateTaskRequest, p *plan) {
	var err error
	switch {
	case p.request.Image != "" && p.request.ImageDigest != "":
	case fromDocker(r):
		err = readDockerImage(r.GetID(), p.spec.Root.Path, &p.request)
	default:
		err = s.askForImage(r.GetID(), &p.request)
	}
	if err != nil {
		log.L.WithError(err).Warnf("cannot identify the image of container %s", r.GetID())
	}
}

func (s *service) askForImage(id string, r *spec.Request) error {
	ctx, cancel := context.WithTimeout(s.background, imageTimeout)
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
	r.Image = cmp.Or(r.Image, container.GetImage())
	if r.ImageDigest != "" {
		return nil
	}
	image, err := imagesapi.NewImagesClient(conn).Get(ctx, &imagesapi.GetImageRequest{Name: container.GetImage()})
	// A name that was set after the container was made may stand for another image.
	if err == nil && !image.GetImage().GetUpdatedAt().AsTime().After(container.GetCreatedAt().AsTime()) {
		r.ImageDigest = image.GetImage().GetTarget().GetDigest()
	}
	return err
}
