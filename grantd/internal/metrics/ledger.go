package metrics

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// censusTimeout leaves a scrape time to report that the ledger is down.
const censusTimeout = 3 * time.Second

var (
	ledgerUp = prometheus.NewDesc("grantd_ledger_up", "Whether the ledger answered this scrape.", nil, nil)
	runs     = prometheus.NewDesc("grantd_runs", "Runs that have not finished.", []string{"state"}, nil)
	unsealed = prometheus.NewDesc("grantd_receipts_due", "Runs whose newest receipt is not in the bucket yet.", nil, nil)
	requests = prometheus.NewDesc("grantd_scope_requests_pending", "Scope requests that wait for a decision.", nil, nil)
)

// Ledger adds the ledger's census to each scrape. It returns a ledger for the gate that counts and logs every cut.
func (m *Metrics) Ledger(db *ledger.Ledger, log *slog.Logger) gate.Ledger {
	m.registry.MustRegister(census{db})
	return counting{db, m, log}
}

type census struct{ db *ledger.Ledger }

func (census) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{ledgerUp, runs, unsealed, requests} {
		out <- desc
	}
}

func (c census) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), censusTimeout)
	defer cancel()
	counts, err := c.db.Census(ctx, time.Now())
	out <- prometheus.MustNewConstMetric(ledgerUp, prometheus.GaugeValue, truth(err == nil))
	if err != nil {
		return
	}
	out <- prometheus.MustNewConstMetric(runs, prometheus.GaugeValue, float64(counts.Running), "running")
	out <- prometheus.MustNewConstMetric(runs, prometheus.GaugeValue, float64(counts.Lost), "lost")
	out <- prometheus.MustNewConstMetric(unsealed, prometheus.GaugeValue, float64(counts.Unsealed))
	out <- prometheus.MustNewConstMetric(requests, prometheus.GaugeValue, float64(counts.Requests))
}

// counting sees each change once, however often its cut is sent and through whichever route.
type counting struct {
	gate.Ledger
	m   *Metrics
	log *slog.Logger
}

func (c counting) Record(ctx context.Context, run string, r *ledger.CutRecord) error {
	if err := c.Ledger.Record(ctx, run, r); err != nil {
		return err
	}
	var published, held int
	for _, e := range r.Events {
		switch e.Kind {
		case receipt.Held:
			held++
		case receipt.Published, receipt.Deleted, receipt.Captured:
			published++
		}
	}
	c.m.changes.WithLabelValues("published").Add(float64(published))
	c.m.changes.WithLabelValues("held").Add(float64(held))
	if published+held > 0 {
		c.log.Info("recorded a cut", "run", run, "published", published, "held", held)
	}
	return nil
}
