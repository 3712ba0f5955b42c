package e2b

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
)

// sampleTime is how long the use of the processor is measured.
const sampleTime = 200 * time.Millisecond

// metric is what a sandbox uses at a moment, in bytes. The cache is not measured apart.
type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

// metrics answers with one sample, or with none if the sandbox is paused or the present is outside the period asked for.
// No history is kept.
func (c *call) metrics() error {
	query := c.r.URL.Query()
	start, startErr := strconv.ParseInt(cmp.Or(query.Get("start"), "0"), 10, 64)
	end, endErr := strconv.ParseInt(cmp.Or(query.Get("end"), strconv.Itoa(math.MaxInt)), 10, 64)
	if cmp.Or(startErr, endErr) != nil {
		return api.Errorf(api.CodeInvalid, "start and end must be Unix times, in seconds")
	}
	s, err := c.find()
	if err != nil {
		return err
	}
	var samples []metric
	// A period that ends "now" by the caller's clock still counts as the present.
	if now := time.Now(); stateOf(s) == running && start <= now.Add(time.Minute).Unix() && end >= now.Add(-time.Minute).Unix() {
		sample, err := c.sample(s)
		if err != nil {
			return err
		}
		samples = append(samples, sample)
	}
	envd.WriteJSON(c.w, http.StatusOK, samples)
	return nil
}

func (c *call) sample(s api.Session) (metric, error) {
	before, err := c.caller.Usage(c.r.Context(), s.ID)
	if err != nil {
		return metric{}, err
	}
	began := time.Now()
	time.Sleep(sampleTime)
	after, err := c.caller.Usage(c.r.Context(), s.ID)
	now, cores := time.Now(), cpuCount(s)
	share := (after.CPU - before.CPU).Seconds() / now.Sub(began).Seconds() / float64(max(cores, 1))
	return metric{
		Timestamp: now.UTC(), TimestampUnix: now.Unix(), CPUCount: cores, CPUUsedPct: math.Round(min(max(share, 0), 1)*1000) / 10,
		MemUsed: after.Memory, MemTotal: s.Claims.Memory, DiskUsed: after.Disk, DiskTotal: s.Claims.Disk,
	}, err
}
