package envd

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The procedures on commands. Acknowledge is an addition.
const (
	ProcessService = "/process.Process/"

	ProcessStart       = ProcessService + "Start"
	ProcessConnect     = ProcessService + "Connect"
	ProcessList        = ProcessService + "List"
	ProcessUpdate      = ProcessService + "Update"
	ProcessSendInput   = ProcessService + "SendInput"
	ProcessStreamInput = ProcessService + "StreamInput"
	ProcessSendSignal  = ProcessService + "SendSignal"
	ProcessCloseStdin  = ProcessService + "CloseStdin"
	ProcessAcknowledge = ProcessService + "Acknowledge"
)

// Window is how much output, by DataEvent.Cost, may wait for a client before the command has to wait too.
const Window = 1 << 20

// StartRequest starts a command. The replies are a start event, its output, and an end event.
type StartRequest struct {
	Process ProcessConfig `json:"process"`
	PTY     *PTY          `json:"pty,omitzero"`
	Tag     string        `json:"tag,omitzero"`
	// Stdin says whether the command gets input. Absent means that it does.
	Stdin *bool `json:"stdin,omitzero"`

	// ID, an addition, makes the client the command's owner. Output is then kept until the owner acknowledges it, and
	// the command is killed if the owner stays away.
	ID string `json:"id,omitzero"`
	// User, an addition, takes the place of the name in the Authorization header.
	User string `json:"user,omitzero"`
	// Extra, an addition, is for a server that prepares commands in its own way.
	Extra json.RawMessage `json:"extra,omitzero"`
}

// ProcessConfig is what to run, and where.
type ProcessConfig struct {
	Cmd  Text            `json:"cmd"`
	Args []Text          `json:"args,omitzero"`
	Envs map[string]Text `json:"envs,omitzero"`
	Cwd  Text            `json:"cwd,omitzero"`
}

// Argv returns the program and its arguments.
func (p ProcessConfig) Argv() []string {
	argv := []string{string(p.Cmd)}
	for _, arg := range p.Args {
		argv = append(argv, string(arg))
	}
	return argv
}

// PTY asks for a terminal.
type PTY struct {
	Size Size `json:"size"`
}

// Size is the size of a terminal, in characters.
type Size struct {
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// Selector names a command by one of its fields. ID is an addition.
type Selector struct {
	PID int    `json:"pid,omitzero"`
	Tag string `json:"tag,omitzero"`
	ID  string `json:"id,omitzero"`
}

// ProcessRequest names a command, for CloseStdin.
type ProcessRequest struct {
	Process Selector `json:"process"`
}

// PositionRequest is the request of Connect and Acknowledge.
type PositionRequest struct {
	Process Selector `json:"process"`
	// Received, an addition, is the number of data events that the command's owner has.
	Received int64 `json:"received,omitzero"`
}

// EventResponse is a reply of Start or Connect.
type EventResponse struct {
	Event Event `json:"event"`
}

// Event has one of its fields.
type Event struct {
	Start     *StartEvent `json:"start,omitzero"`
	Data      *DataEvent  `json:"data,omitzero"`
	End       *EndEvent   `json:"end,omitzero"`
	KeepAlive *Empty      `json:"keepalive,omitzero"`
}

// StartEvent is the first event of a stream.
type StartEvent struct {
	PID int `json:"pid"`
}

// DataEvent is output, in one of its fields.
type DataEvent struct {
	Stdout []byte `json:"stdout,omitzero"`
	Stderr []byte `json:"stderr,omitzero"`
	PTY    []byte `json:"pty,omitzero"`
}

// Cost is about the memory that the event takes.
func (d *DataEvent) Cost() int { return len(d.Stdout) + len(d.Stderr) + len(d.PTY) + 128 }

// EndEvent is the last event of a stream. ExitCode is 128+N after death by signal N.
type EndEvent struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitzero"`
}

// ListResponse has the running commands.
type ListResponse struct {
	Processes []ProcessInfo `json:"processes"`
}

// ProcessInfo is a running command.
type ProcessInfo struct {
	Config ProcessConfig `json:"config"`
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitzero"`
}

// UpdateRequest resizes a command's terminal.
type UpdateRequest struct {
	Process Selector `json:"process"`
	PTY     *PTY     `json:"pty,omitzero"`
}

// Input is input, in one of its fields.
type Input struct {
	Stdin []byte `json:"stdin,omitzero"`
	PTY   []byte `json:"pty,omitzero"`
}

// InputRequest sends input. The reply comes when the command's pipe or terminal has taken all of it.
type InputRequest struct {
	Process Selector `json:"process"`
	Input   Input    `json:"input"`
	// Offset, an addition, is the number of bytes that the owner sent before. With it, a request can be repeated.
	Offset *int64 `json:"offset,omitzero"`
}

// StreamInputRequest is a message of StreamInput. The first names the command, and later ones have input.
type StreamInputRequest struct {
	Start *ProcessRequest `json:"start,omitzero"`
	Data  *InputRequest   `json:"data,omitzero"`
}

// SignalRequest signals a command's process group.
type SignalRequest struct {
	Process Selector `json:"process"`
	Signal  Signal   `json:"signal"`
}

// Signal is sent as its number. The SDKs send names, such as SIGNAL_SIGKILL.
type Signal syscall.Signal

// UnmarshalJSON implements json.Unmarshaler.
func (s *Signal) UnmarshalJSON(data []byte) error {
	name := strings.TrimPrefix(strings.Trim(string(data), `"`), "SIGNAL_")
	number, err := strconv.Atoi(name)
	if err != nil {
		number = int(unix.SignalNum(name))
	}
	if number < 1 || number > 64 {
		return fmt.Errorf("%.40s is not a signal", data)
	}
	*s = Signal(number)
	return nil
}
