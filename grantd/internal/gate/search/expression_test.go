package search

import (
	"math/rand/v2"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
)

func TestSearchRulesOutOnlyTextsThatCannotMatch(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	join := func(most int, pieces ...string) (text string) {
		for range 1 + rng.IntN(most) {
			text += pieces[rng.IntN(len(pieces))]
		}
		return text
	}
	ruledOut := 0
	for range 5000 {
		req := api.SearchRequest{
			Pattern:    join(6, "a", "B", "ab", "k", "S", "é", `\x{FFFD}`, "|", "(a|Bk)", "(?i:b)", "+", "?", "*", "{0,2}", ".", "[aB]", "^", `\b`),
			IgnoreCase: rng.IntN(2) == 0,
		}
		e, err := compilePattern(req)
		for i := 0; err == nil && i < 30; i++ {
			text := []byte(join(5, "a", "A", "b", "B", "k", "K", "\u212a", "s", "\u017f", "é", "É", "\xff", " "))
			if e.mayMatch(text) {
				continue
			}
			ruledOut++
			if e.Match(text) {
				t.Fatalf("%+v matches %q, which was ruled out", req, text)
			}
		}
	}
	if ruledOut < 10_000 {
		t.Errorf("only %d texts were ruled out", ruledOut)
	}
}
