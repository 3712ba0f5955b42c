package receipt

// Exit statuses that grantfs reports in place of the workload's own.
const (
	StatusUnpublished = 75
	StatusStopped     = 77
)

// Stop says why a run ended before its workload chose to.
type Stop string

// The reasons for a stop.
const (
	Revoked Stop = "revoked"
	Expired Stop = "expired"
	Crashed Stop = "crashed"
	// OutOfMemory and OutOfDisk mean that the run was killed at a limit.
	OutOfMemory Stop = "out-of-memory"
	OutOfDisk   Stop = "out-of-disk"
	// Shutdown means that the run was ended because its machine was going down.
	Shutdown Stop = "shutdown"
	// Paused means that the run's session was stored, to go on in a later run. TimedOut means that its deadline ended it.
	Paused   Stop = "paused"
	TimedOut Stop = "timed-out"
)

// Exit keeps the three facts from which a run's status follows.
type Exit struct {
	// Workload is the workload's own status; 0 for a mount.
	Workload int  `json:"workload"`
	Stop     Stop `json:"stop,omitempty"`
	// Unpublished is set when changes that should have been published were not.
	Unpublished bool `json:"unpublished,omitempty"`
}

// Status returns the exit status that clients see.
func (e Exit) Status() int {
	switch {
	case e.Stop == Revoked || e.Stop == Expired:
		return StatusStopped
	case e.Unpublished:
		return StatusUnpublished
	}
	return e.Workload
}
