package integration

import (
	"testing"

	"github.com/grantfs/grantfs/integration/story"
)

func TestThreeGenerationsOfAgentsUnderOneGrant(t *testing.T) {
	story.NewTranscript(t, t.Output()).RunStory(1)
}
