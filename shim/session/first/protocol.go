package first

// The paths that the first process serves beside control.EnvdPath. Only the shim can call them.
const (
	// SetUpPath gives a process that was started ahead of its session what it would have started with.
	SetUpPath = "/set-up"
	// BeginPath starts the session's own command.
	BeginPath = "/begin"
	// BusyPath answers whether the sandbox has any other process.
	BusyPath = "/busy"
	// ExitsPath streams a receipt.Process for each command that ends.
	ExitsPath = "/exits"
)

// AttachPath is on the run's socket. After the reply to it, the caller is the server on that connection.
const AttachPath = "/v1/runs/self/sandbox/attach"

// SetUpRequest has the variables, as NAME=VALUE, and the working directory.
type SetUpRequest struct {
	Env []string `json:"env"`
	Dir string   `json:"dir"`
}

// BeginRequest describes a session's own command.
type BeginRequest struct {
	Args []string `json:"args"`
	// Main makes its end that of the session.
	Main bool `json:"main"`
}
