package prompt

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

const (
	// settleTime lets the terminal's replies to the sandbox, and keys that were meant for it, arrive and be dropped. Any that
	// come later only make a wrong answer.
	settleTime = 300 * time.Millisecond
	// A question takes triesPerQuestion wrong answers and a run triesPerRun, so that guessing a code of six digits is hopeless.
	triesPerQuestion = 3
	triesPerRun      = 20
	maxReason        = 300 // characters
	// answerRows is the room that the instructions and the tries take below the request.
	answerRows = 5 + 2*triesPerQuestion
)

var errTooLong = errors.New("it does not fit on this terminal")

// question is a request that is put to the user.
type question struct {
	terminal *Terminal
	request  api.ScopeRequest
	// triesLeft is shared by a run's questions.
	triesLeft *int
}

// put returns the user's decision, or api.RequestPending if there was none.
func (q question) put(ctx context.Context) (decision api.RequestState, _ error) {
	decision = api.RequestPending
	err := q.terminal.takeOver(ctx, func(screen io.ReadWriter) error {
		// The size is taken after the terminal has caught up, since the sandbox may have asked it for another.
		time.Sleep(settleTime)
		width, height, err := term.GetSize(int(q.terminal.stderr.Fd()))
		if err != nil {
			return err
		}
		rows := describe(q.request, width)
		if width < 40 || len(rows)+answerRows > height {
			return errTooLong
		}
		if err := q.terminal.discardInput(); err != nil {
			return err
		}
		decision, err = q.readDecision(screen, strings.Join(rows, "\r\n"))
		return err
	})
	if errors.Is(err, io.EOF) || ctx.Err() != nil { // Ctrl-C, or the question no longer stands
		err = nil
	}
	return decision, err
}

// readDecision shows the request with a new code, which only someone who sees the screen can know.
func (q question) readDecision(screen io.ReadWriter, request string) (api.RequestState, error) {
	n, err := rand.Int(rand.Reader, big.NewInt(1_000_000))
	if err != nil {
		return api.RequestPending, err
	}
	code := fmt.Sprintf("%06d", n)
	_, err = fmt.Fprintf(screen, "%s\r\n\r\nTo approve, type: yes %s\r\nTo deny, type:    no %[2]s\r\nCtrl-C leaves it for later.\r\n", request, code)
	keys := bufio.NewReader(screen)
	for tries := 0; err == nil && tries < triesPerQuestion && *q.triesLeft > 0; tries++ {
		var line string
		line, err = readLine(keys, screen)
		if err != nil {
			break
		}
		switch strings.ToLower(strings.Join(strings.Fields(line), "")) {
		case "yes" + code, "y" + code:
			return api.RequestApproved, nil
		case "no" + code, "n" + code:
			return api.RequestDenied, nil
		}
		*q.triesLeft--
		_, err = io.WriteString(screen, "\r\nType yes or no, and the code above.\r\n")
	}
	return api.RequestPending, err
}

// describe lays a request out in rows that fit a width. Every row of the agent's own text starts with a bar, so that none
// can pass for grantfs's.
func describe(r api.ScopeRequest, width int) []string {
	rows := []string{"grantfs: request " + report.ShortID(r.ID), ""}
	for _, part := range [][2]string{
		{"From the agent", r.Agent + " in " + r.Workspace.String()},
		{"It says", report.Clip(report.Safe(r.Reason), maxReason)},
		{"It asks for", report.Scope(r.Scope)},
	} {
		rows = append(rows, part[0])
		for _, row := range wrap(report.Safe(part[1]), width-len("  | ")) {
			rows = append(rows, "  | "+row)
		}
	}
	return rows
}

// wrap cuts text into rows of at most width columns. A character beyond ASCII counts as two, which is the most that it takes.
func wrap(text string, width int) (rows []string) {
	start, used := 0, 0
	for i, r := range text {
		columns := min(utf8.RuneLen(r), 2)
		if used+columns > width {
			rows, start, used = append(rows, text[start:i]), i, 0
		}
		used += columns
	}
	return append(rows, text[start:])
}
