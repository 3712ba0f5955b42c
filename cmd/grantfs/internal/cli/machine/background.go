package machine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// serveFlag marks the `grantfs mount` process that serves a mount in the background.
const serveFlag = "serve"

// mountInBackground starts the process that serves a mount, and waits until it is ready. The options go on standard
// input, since a token in the arguments would be there for all to read. The answer is the text of an error, or "".
func mountInBackground(ctx context.Context, o run.Options) error {
	options, err := json.Marshal(o)
	if err != nil {
		return err
	}
	server, log, err := run.Background(o.Node.StateDir, o.Program, "mount", "--"+serveFlag, o.Mountpoint)
	if err != nil {
		return err
	}
	defer log.Close()
	server.Stdin = bytes.NewReader(options)
	answer, err := server.StdoutPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		return fmt.Errorf("cannot start the mount's process: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = server.Process.Signal(os.Interrupt) })()
	var failure string
	if err := json.NewDecoder(answer).Decode(&failure); err != nil {
		return api.WithHint(fmt.Errorf("the mount's process ended before it was ready: %w", server.Wait()),
			"see "+run.LogFile(o.Node.StateDir))
	}
	if failure != "" {
		_ = server.Wait()
		return errors.New(failure)
	}
	return ctx.Err()
}

func serveMount(ctx context.Context) error {
	var o run.Options
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return err
	}
	answer := json.NewEncoder(os.Stdout)
	r, err := run.Start(ctx, o)
	if err != nil {
		return answer.Encode(err.Error())
	}
	if err := answer.Encode(""); err != nil {
		r.Finish(receipt.Exit{})
		return err
	}
	return ui.ExitStatus(r.Serve(ctx).Status())
}
