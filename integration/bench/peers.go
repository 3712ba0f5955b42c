package main

import (
	"slices"
	"strings"

	"github.com/grantfs/grantfs/integration/rig"
)

// A peer is a way to work on a bucket's files.
type peer struct {
	name string
	// program must be on PATH, or the peer is left out.
	program string
	// ours marks the interfaces of grantfs.
	ours  bool
	keeps form
	// setUp, if set, is called once in each rig.
	setUp func(*rig.Rig)
	// open begins a run: it sets those of the session's fields that the peer needs.
	open func(*session)
	// runtime, for a peer that can run containers, returns its flags for nerdctl.
	runtime func(*session) []string
}

// A form is how a peer stores files.
type form int

const (
	objects form = iota
	chunks
	localFiles
)

var (
	grantfs   = peer{name: "grantfs", program: "grantfs", ours: true, open: openGrantfs, runtime: func(s *session) []string { return rig.GrantFlags(mint(s)) }}
	disk      = peer{name: "disk", program: "cp", keeps: localFiles, open: func(*session) {}, runtime: func(*session) []string { return nil }}
	container = peer{name: "container", program: "nerdctl", keeps: localFiles, open: openContainer}
)

var peers = []peer{
	grantfs,
	{name: "sandbox", program: "grantfs", ours: true, open: openSandbox},
	{name: "cli", program: "grantfs", ours: true, open: openCLI},
	{name: "ws", program: "grantfs", ours: true, open: openAPI},
	{name: "http", program: "curl", ours: true, open: openAPI},
	disk,
	container,
	{name: "copy", program: "rclone", open: openCopy},
	{name: "client", program: "rclone", open: openClient},
	{name: "geesefs", program: "geesefs", open: openGeeseFS},
	{name: "juicefs", program: "juicefs", keeps: chunks, setUp: formatJuiceFS, open: openJuiceFS},
	{name: "rclone", program: "rclone", open: openRclone},
	{name: "s3fs", program: "s3fs", open: openS3FS},
}

// writer returns the peer that does the work of earlier runs.
func (p peer) writer() peer {
	switch {
	case p.ours:
		return grantfs
	case p.name == "client":
		p.open = openCopy
	}
	return p
}

func mint(s *session) string {
	if s.row.scope != nil {
		return s.r.Mint(s.row.scope...)
	}
	return s.r.Mint("--read", "**", "--write", "/")
}

func openGrantfs(s *session) {
	m := s.r.Mount("--grant", mint(s))
	s.dir, s.server = m.Dir, m.PID
	s.flush = func() { m.Sync().OK() }
	s.close = func() { m.Unmount().OK() }
}

// openAPI is for scripts that call grantd, from an empty local directory.
func openAPI(s *session) {
	s.env, s.run = []string{"GRANTFS_GRANT=" + mint(s)}, s.measured
}

// openClient is for scripts that call rclone, from an empty local directory.
func openClient(s *session) {
	s.env, s.run = rcloneEnv(s.r, s.r.Proxy.URL), s.measured
}

func openCopy(s *session) {
	s.env = rcloneEnv(s.r, s.r.Proxy.URL)
	s.load = func() { s.measured("rclone copy $REMOTE .") }
	s.flush = func() { s.measured("rclone sync --update . $REMOTE") }
}

const remote = ":s3:" + rig.Bucket

// rcloneEnv sets rclone up through the environment, where an old version passes over what it does not know.
func rcloneEnv(r *rig.Rig, endpoint string) []string {
	return slices.Concat(r.StoreEnv(), strings.Fields(`REMOTE=`+remote+` RCLONE_CONFIG=/dev/null RCLONE_S3_ENDPOINT=`+endpoint+`
		RCLONE_S3_PROVIDER=Other RCLONE_S3_ENV_AUTH=true RCLONE_S3_NO_CHECK_BUCKET=true RCLONE_S3_NO_HEAD=true
		RCLONE_TRANSFERS=64 RCLONE_CHECKERS=64 RCLONE_FAST_LIST=true RCLONE_USE_SERVER_MODTIME=true
		RCLONE_VFS_REFRESH=true RCLONE_VFS_READ_CHUNK_STREAMS=16`))
}
