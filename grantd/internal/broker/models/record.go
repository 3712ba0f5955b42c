package models

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/broker/models/wire"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// maxReply is the most bytes that are recorded of one reply, or held to find its usage.
	maxReply = 32 << 20
	// maxRecord is the most bytes of one run's replies that are recorded.
	maxRecord = 1 << 30
	// Calls wait while maxSaving bytes are on their way to the store. A record counts as at least minSaving.
	maxSaving = 8 * maxReply
	minSaving = maxSaving / 1024
	// saveTimeout is how long the store has to take a record.
	saveTimeout = 5 * time.Second
	// recordHead is the first line of a record: the format's version, the status and the content type. The body follows.
	recordHead = "grantfs-reply 1 %d %q\n"
)

// recorded is a reply as it is kept for replays.
type recorded struct {
	status      int
	contentType string
	body        []byte
}

func (r recorded) response() *http.Response {
	return &http.Response{
		StatusCode: r.status, Header: http.Header{"Content-Type": {r.contentType}},
		Body: io.NopCloser(bytes.NewReader(r.body)), ContentLength: int64(len(r.body)),
	}
}

func (r recorded) digest() string {
	sum := sha256.Sum256(r.body)
	return hex.EncodeToString(sum[:])
}

// recordName tells apart the replies to a request that a run repeats. Different requests may come in any order.
func recordName(request string, nth int64) string { return fmt.Sprintf("%s-%d", request, nth) }

// save numbers a reply and sends it to the store, for which the client does not wait. If it leaves one out, it says why.
func (s *Service) save(ctx context.Context, run *broker.Run, request string, r recorded) (missing string) {
	// The clients retry these by themselves, and a replay can do without the wait.
	if r.status >= http.StatusInternalServerError || r.status == http.StatusTooManyRequests ||
		r.status == http.StatusRequestTimeout || r.status == http.StatusConflict {
		return ""
	}
	ctx = context.WithoutCancel(ctx)
	// One that is left out still takes its number, so that a replay never gets a later reply in its place.
	nth, total, err := s.broker.Ledger.Calls.CountReply(ctx, run.ID, request, len(r.body))
	if err != nil {
		s.broker.Log.Error("cannot record a model's reply", "run", run.ID, "error", err)
		return "not recorded: see grantd's log"
	}
	if len(r.body) > maxReply || total > maxRecord {
		return fmt.Sprintf("not recorded: the limit is %v for a reply and %v for a run", grant.Size(maxReply), grant.Size(maxRecord))
	}
	record := append(fmt.Appendf(nil, recordHead, r.status, r.contentType), r.body...)
	size := max(int64(len(record)), minSaving)
	_ = s.saving.Acquire(ctx, size) // fails only if ctx ends
	go func() {
		defer s.saving.Release(size)
		ctx, cancel := context.WithTimeout(ctx, saveTimeout)
		defer cancel()
		if err := s.records.KeepReply(ctx, run.Claims.Workspace, run.ID, recordName(request, nth), record); err != nil {
			s.broker.Log.Error("cannot record a model's reply", "run", run.ID, "error", err)
		}
	}()
	return ""
}

// Flush waits for the replies that are on their way to the store.
func (s *Service) Flush(ctx context.Context) error {
	if err := s.saving.Acquire(ctx, maxSaving); err != nil {
		return err
	}
	s.saving.Release(maxSaving)
	return nil
}

// load returns the record of a run's nth reply to a request, or nil if there is none. One that has its number may still
// be on its way to the store, from any replica.
func (s *Service) load(ctx context.Context, ws grant.Workspace, run, request string, nth int64) ([]byte, error) {
	deadline := time.Now().Add(saveTimeout)
	for {
		if record, err := s.records.Reply(ctx, ws, run, recordName(request, nth)); record != nil || err != nil {
			return record, err
		}
		if numbered, err := s.broker.Ledger.Calls.Replies(ctx, run, request); err != nil || numbered < nth || time.Now().After(deadline) {
			return nil, err
		}
		time.Sleep(saveTimeout / 50)
	}
}

// replay answers with what the original run got when it had made the same request as many times.
func (s *Service) replay(ctx context.Context, run *broker.Run, original string, req *wire.Request) (*http.Response, error) {
	nth, _, err := s.broker.Ledger.Calls.CountReply(ctx, run.ID, req.Digest, 0)
	if err != nil {
		return nil, err
	}
	record, err := s.load(ctx, run.Claims.Workspace, original, req.Digest, nth)
	if err != nil {
		return nil, err
	}
	if record == nil {
		return nil, s.refuse(ctx, run, req.Model, failf(http.StatusNotFound,
			"that run did not make it as often, or its reply was not recorded or has expired",
			"run %s has no recorded reply to this call of %s", original, req.Model))
	}
	var r recorded
	rest := bytes.NewBuffer(record)
	if _, err := fmt.Fscanf(rest, recordHead, &r.status, &r.contentType); err != nil || r.status < 200 || r.status > 599 {
		return nil, failf(http.StatusInternalServerError, "", "run %s recorded its reply in a format that this grantd does not know", original)
	}
	r.body = rest.Bytes()
	e := modelEvent(req.Model, &receipt.Call{Status: r.status, Request: req.Digest, Response: r.digest()})
	e.Reason = "answered from the record of run " + original
	return r.response(), s.broker.Record(ctx, run, e)
}
