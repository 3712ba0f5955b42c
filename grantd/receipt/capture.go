package receipt

// The names in a capture's directory, by which the paths of Captured events are read.
const (
	CaptureFiles    = "fs"
	CaptureLayer    = "layer.tar.zst"
	CaptureManifest = "manifest.json"
)
