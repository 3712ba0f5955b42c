package run

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestDeadlineRunsOnlyWithoutProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p progress
		p.note()
		time.Sleep(time.Hour) // old progress does not shorten it
		began := time.Now()
		ctx, cancel := p.withTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		for range 20 {
			time.Sleep(9 * time.Minute)
			p.note()
		}
		<-ctx.Done()
		if took := time.Since(began); took != 190*time.Minute {
			t.Errorf("it ended after %v", took)
		}
	})
}
