package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch/pods"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/e2b"
)

// closeTimeout bounds the wait for containerd to remove the sandboxes that were started ahead.
const closeTimeout = 30 * time.Second

// ServeCommand returns `grantfs serve`.
func ServeCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Start sandboxes for other users and for the SDKs",
		Long: `Listens on the node's serve socket and on loopback, and needs containerd. grantd says who each
caller is and what they may start. Stopping the service ends no sandbox.`,
		Example: `  sudo grantfs serve
  sudo grantfs serve --listen :7480 --tls-cert tls.crt --tls-key tls.key`,
		Args: ui.Args(),
	}
	var o serve.Options
	cmd.Flags().StringVar(&o.Listen, "listen", serve.DefaultListen, "listen at `ADDRESS`; any but loopback needs TLS")
	cmd.Flags().StringVar(&o.CertFile, "tls-cert", "", "serve TLS with the certificate in `FILE`")
	cmd.Flags().StringVar(&o.KeyFile, "tls-key", "", "read its key from `FILE`")
	cmd.Flags().StringVar(&o.DefaultImage, "default-image", e2b.DefaultImage, "start `IMAGE` for an SDK that names no template")
	var cluster pods.Options
	cmd.Flags().StringVar(&cluster.Namespace, "pods", "", "in a Kubernetes cluster, make pods in `NAMESPACE`, and use no containerd or socket")
	cmd.Flags().StringVar(&cluster.KeyFile, "pods-key", "", "reach the pods with the secret in `FILE`, which all replicas share")
	cmd.Flags().IntVar(&cluster.Reserve, "pods-reserve", 10, "have a pod request this `PERCENT` of its limits")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		node, err := a.Node()
		if err != nil {
			return err
		}
		o.Grantd, err = a.Client()
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), launch.Ending...)
		defer stop()
		if cluster.Namespace != "" {
			o.Launcher, err = pods.New(cluster)
			if err != nil {
				return err
			}
			return serve.Run(ctx, o)
		}
		if cmd.Flags().Changed("pods-key") || cmd.Flags().Changed("pods-reserve") {
			return ui.Misuse("--pods-key and --pods-reserve go with --pods NAMESPACE")
		}
		if !strings.Contains(node.Serve, "://") {
			o.Socket = node.Serve
		}
		containerd, err := launch.Dial(func(format string, args ...any) { slog.Info(fmt.Sprintf(format, args...)) })
		if err != nil {
			return err
		}
		defer containerd.Close()
		spares := new(launch.Spares)
		o.Launcher = launch.Local{Client: containerd, Node: node, Spares: spares}
		err = serve.Run(ctx, o)
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		return errors.Join(err, spares.Close(closing, containerd))
	}
	return cmd
}
