package integration

import (
	"testing"

	"github.com/grantfs/grantfs/integration/story"
)

func TestThreeGenerationsOfAgentsUnderOneGrant(t *testing.T) {
	story.NewStage(t, t.Output()).Tell(1)
}
