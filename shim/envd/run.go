package envd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// killTimeout bounds how long Run tries to kill a command. After that the server does it, when MaxAbsence is over.
	killTimeout = 10 * time.Second
	// Input is read in pieces, and those that have gathered during one request go in the next.
	inputPiece, inputPieces = 64 << 10, 16
)

// run is one call of Client.Run.
type run struct {
	client  *Client
	cmd     Command
	process Selector
	// started is closed at the first start event.
	started chan struct{}
	// fail kills the command, and makes Run return the error.
	fail context.CancelCauseFunc
	// acks has the latest value of received that is worth sending.
	acks chan int64

	received       int64
	unacknowledged int
}

type eventStream = connect.ServerStreamForClient[EventResponse]

func (r *run) do(ctx context.Context, req *StartRequest) (int, error) {
	ctx, r.fail = context.WithCancelCause(ctx)
	defer r.fail(nil)
	// The stream outlasts ctx until the kill is sent, which cannot be done before the command has started.
	streamCtx, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	stop := context.AfterFunc(ctx, func() {
		r.kill(streamCtx)
		hangUp()
	})
	go r.assist(ctx)

	end, err := r.follow(streamCtx, req)
	if !stop() {
		return 0, context.Cause(ctx)
	}
	if err != nil {
		return 0, err
	}
	return end.ExitCode, nil
}

func (r *run) kill(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	select {
	case <-r.started:
		_ = call(ctx, r.client.signal, &SignalRequest{Process: r.process, Signal: Signal(syscall.SIGKILL)}) // see killTimeout
	case <-ctx.Done():
	}
}

// follow starts the command, and passes its output on until it ends.
func (r *run) follow(ctx context.Context, req *StartRequest) (*EndEvent, error) {
	stream, err := opened(r.client.start.CallServerStream(ctx, connect.NewRequest(req)))
	if e := refusal(err); e != nil {
		return nil, e
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return nil, api.Errorf(api.CodeUnavailable, "cannot reach the sandbox: %v", op)
	}
	if err != nil {
		// The command may have started all the same.
		if stream, err = r.reconnect(ctx); err != nil {
			return nil, err
		}
	}
	close(r.started)
	for {
		end, err := r.receive(stream)
		if end != nil {
			return end, nil
		}
		if e := finalRefusal(err); e != nil {
			return nil, e
		}
		if stream, err = r.reconnect(ctx); err != nil {
			return nil, err
		}
	}
}

// opened waits for a stream's first event, which says that the command is there.
func opened(stream *eventStream, err error) (*eventStream, error) {
	if err != nil {
		return nil, err
	}
	if !stream.Receive() {
		defer stream.Close()
		return nil, cmp.Or(stream.Err(), io.ErrUnexpectedEOF)
	}
	return stream, nil
}

func (r *run) reconnect(ctx context.Context) (stream *eventStream, err error) {
	req := &PositionRequest{Process: r.process, Received: r.received}
	err = retry(ctx, func() error {
		stream, err = opened(r.client.connect.CallServerStream(ctx, connect.NewRequest(req)))
		return err
	})
	if e := refusal(err); e != nil {
		return nil, e
	}
	if err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "lost the connection to the sandbox, which ends the command: %v", err)
	}
	return stream, nil
}

// receive passes on the output of one stream, and returns the end event or why there was none.
func (r *run) receive(stream *eventStream) (*EndEvent, error) {
	defer stream.Close()
	for stream.Receive() {
		switch event := stream.Msg().Event; {
		case event.Data != nil:
			r.write(event.Data)
		case event.End != nil:
			stream.Receive() // reading to the end keeps the connection for the next command
			return event.End, nil
		}
	}
	return nil, stream.Err()
}

func (r *run) write(data *DataEvent) {
	to, output := r.cmd.Stdout, data.Stdout
	switch {
	case data.PTY != nil:
		output = data.PTY
	case data.Stderr != nil:
		to, output = r.cmd.Stderr, data.Stderr
	}
	if to != nil {
		if _, err := to.Write(output); err != nil {
			r.fail(fmt.Errorf("cannot pass on the command's output: %w", err))
		}
	}
	r.received++
	r.unacknowledged += data.Cost()
	if r.unacknowledged >= Window/2 {
		r.unacknowledged = 0
		select {
		case <-r.acks:
		default:
		}
		r.acks <- r.received
	}
}

// assist makes the calls that go with a running command, until ctx ends.
func (r *run) assist(ctx context.Context) {
	select {
	case <-r.started:
	case <-ctx.Done():
		return
	}
	if r.cmd.Stdin != nil {
		go r.sendInput(ctx)
	}
	signals, sizes := r.cmd.Signals, r.cmd.Resize
	for {
		select {
		case received := <-r.acks:
			r.check(call(ctx, r.client.acknowledge, &PositionRequest{Process: r.process, Received: received}))
		case signal, open := <-signals:
			if !open {
				signals = nil
				continue
			}
			r.check(call(ctx, r.client.signal, &SignalRequest{Process: r.process, Signal: Signal(signal)}))
		case size, open := <-sizes:
			if !open {
				sizes = nil
				continue
			}
			r.check(call(ctx, r.client.update, &UpdateRequest{Process: r.process, PTY: &PTY{Size: size}}))
		case <-ctx.Done():
			return
		}
	}
}

// check reports whether a call succeeded. A failure ends the run, unless it says only that the command has ended or has
// closed its input.
func (r *run) check(err error) bool {
	if code := api.CodeOf(err); err != nil && code != api.CodeNotFound && code != api.CodeConflict {
		r.fail(err)
	}
	return err == nil
}

func (r *run) sendInput(ctx context.Context) {
	pieces := make(chan []byte, inputPieces)
	go r.readInput(ctx, pieces)
	var offset int64
	var data []byte
	for piece := range pieces {
		data = append(data[:0], piece...)
		for range len(pieces) {
			data = append(data, <-pieces...)
		}
		if !r.check(call(ctx, r.client.input, &InputRequest{Process: r.process, Input: Input{Stdin: data}, Offset: new(offset)})) {
			return
		}
		offset += int64(len(data))
	}
	r.check(call(ctx, r.client.closeStdin, &ProcessRequest{Process: r.process}))
}

func (r *run) readInput(ctx context.Context, pieces chan<- []byte) {
	defer close(pieces)
	buffer := make([]byte, inputPiece)
	for ctx.Err() == nil {
		n, err := r.cmd.Stdin.Read(buffer)
		if n > 0 {
			select {
			case pieces <- slices.Clone(buffer[:n]):
			case <-ctx.Done():
			}
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				// Closing its input would let the command take a part for the whole.
				r.fail(fmt.Errorf("cannot read the command's input: %w", err))
			}
			return
		}
	}
}
