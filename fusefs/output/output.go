// Package output sends what a run prints to grantd, without the secrets that the run was given.
//
// A write never waits for grantd. The bytes queue in memory, and the oldest are dropped if they come faster than they
// are sent.
package output

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/mask"
)

const (
	// pieceSize is the size past which a piece is not added to, and so about how much is dropped at a time.
	pieceSize = 32 << 10
	// batchCost keeps a call within grantd's limit on a request.
	batchCost = 512 << 10
	// A run makes a call at most each minPause and sends at most bytesPerSecond, so that it cannot keep the ledger busy.
	minPause       = 100 * time.Millisecond
	bytesPerSecond = 1 << 20
	retryPause     = time.Second
	sendTimeout    = 10 * time.Second
)

// Sender sends one run's output. It is safe for concurrent use.
type Sender struct {
	send func(context.Context, []api.OutputPiece) error
	// written wakes the sending goroutine for more output, and hurried ends its pause.
	written, hurried chan struct{}
	sending          sync.WaitGroup

	mu      sync.Mutex
	secrets []string
	mask    mask.Mask
	queue   []api.OutputPiece
	cost    int
	// end is the offset of the next byte. What lies before urgent is sent without pauses.
	end, urgent     int64
	started, closed bool
}

// New returns a Sender that calls send, which is api.RunClient.KeepOutput.
func New(send func(context.Context, []api.OutputPiece) error) *Sender {
	return &Sender{send: send, written: make(chan struct{}, 1), hurried: make(chan struct{}, 1)}
}

// Hide has a secret's value overwritten in all later output, also as a shell trims it and as a terminal prints it.
func (s *Sender) Hide(value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	trimmed := strings.TrimSpace(value)
	if !slices.Contains(s.secrets, trimmed) {
		s.secrets = append(s.secrets, trimmed, strings.ReplaceAll(trimmed, "\n", "\r\n"))
		s.mask = mask.New(s.secrets)
	}
}

// Writer returns a writer for one stream of one process. It never fails, and is not safe for concurrent use. Closing it
// sends what is left at once.
func (s *Sender) Writer(container string, stream api.Stream) io.WriteCloser {
	return &writer{sender: s, like: api.OutputPiece{Container: container, Stream: stream}}
}

type writer struct {
	sender *Sender
	like   api.OutputPiece
	masked mask.Stream
}

func (w *writer) Write(p []byte) (int, error) {
	w.sender.mu.Lock()
	m := w.sender.mask
	w.sender.mu.Unlock()
	w.sender.add(w.like, w.masked.Next(m, p))
	return len(p), nil
}

func (w *writer) Close() error {
	w.sender.add(w.like, w.masked.End())
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	w.sender.urgent = w.sender.end
	signal(w.sender.hurried)
	return nil
}

// add queues a copy of data, for the stream that like names.
func (s *Sender) add(like api.OutputPiece, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || len(data) == 0 {
		return
	}
	for part := range slices.Chunk(data, pieceSize) {
		like.Offset = s.end
		last := len(s.queue) - 1
		if last < 0 || !like.Continues(s.queue[last]) || len(s.queue[last].Data) >= pieceSize {
			s.queue, s.cost, last = append(s.queue, like), s.cost+like.Cost(), last+1
		}
		s.queue[last].Data = append(s.queue[last].Data, part...)
		s.cost, s.end = s.cost+len(part), s.end+int64(len(part))
	}
	for s.cost-s.queue[0].Cost() >= api.MaxOutput {
		s.dropBefore(s.queue[0].End())
	}
	if !s.started {
		s.started = true
		s.sending.Go(s.sendAll)
	}
	signal(s.written)
}

// dropBefore takes the bytes before an offset off the queue. The caller holds mu.
func (s *Sender) dropBefore(offset int64) {
	for len(s.queue) > 0 && s.queue[0].Offset < offset {
		rest := s.queue[0].From(offset)
		s.cost -= s.queue[0].Cost()
		if len(rest.Data) > 0 {
			s.queue[0], s.cost = rest, s.cost+rest.Cost()
			return
		}
		s.queue[0] = api.OutputPiece{} // frees its bytes
		s.queue = s.queue[1:]
	}
}

// sendAll sends batches until the Sender is closed and has nothing left, or grantd will not take them.
func (s *Sender) sendAll() {
	for {
		batch, cost, closed := s.nextBatch()
		if len(batch) == 0 {
			if closed {
				return
			}
			<-s.written
			continue
		}
		ctx, cancel := context.WithTimeout(context.Background(), sendTimeout)
		err := s.send(ctx, batch)
		mayPass := ctx.Err() != nil || api.CodeOf(err) == api.CodeUnavailable || api.CodeOf(err) == api.CodeInternal
		cancel()
		switch {
		case err == nil:
			s.sent(batch[len(batch)-1].End(), max(minPause, time.Duration(cost)*time.Second/bytesPerSecond))
		case mayPass && !closed:
			s.pause(retryPause)
		default:
			slog.Warn("the rest of the run's output is not kept", "error", err)
			s.mu.Lock()
			s.closed, s.queue = true, nil
			s.mu.Unlock()
			return
		}
	}
}

func (s *Sender) nextBatch() (batch []api.OutputPiece, cost int, closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; i < len(s.queue) && cost < batchCost; i++ {
		batch, cost = append(batch, s.queue[i]), cost+s.queue[i].Cost()
	}
	return batch, cost, s.closed
}

// sent drops what grantd now has, and pauses unless more is urgent.
func (s *Sender) sent(offset int64, pause time.Duration) {
	s.mu.Lock()
	s.dropBefore(offset)
	urgent := s.closed || offset < s.urgent
	s.mu.Unlock()
	if !urgent {
		s.pause(pause)
	}
}

func (s *Sender) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.hurried:
	}
}

// Close sends what is queued, and gives that up at the first failure. Later writes are dropped.
func (s *Sender) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	signal(s.written)
	signal(s.hurried)
	s.sending.Wait()
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
