package main

import (
	"encoding/json"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

// cacheDir is for other tools' caches. It is emptied whenever grantfs's would be.
const cacheDir = rig.StateDir + "/cache"

func openGeeseFS(s *session) {
	serve(s, `geesefs -f --list-type 2 --no-checksum --memory-limit 4000 --max-flushers 64 --max-parallel-parts 32
		--max-parallel-copy 64 --part-sizes 25 --stat-cache-ttl 1h --enable-specials --enable-perms --enable-mtime
		--endpoint `+s.r.Proxy.URL+" "+rig.Bucket)
	// GeeseFS answers an fsync of a directory once all below it is stored. In 0.43 that call can miss the signal that the
	// last upload has ended, and then sleeps until the next one. Closing any file gives that signal again.
	s.flush = func() {
		synced := make(chan struct{})
		var waking sync.WaitGroup
		defer waking.Wait()
		defer close(synced)
		waking.Go(func() {
			for ticks := time.Tick(50 * time.Millisecond); ; {
				select {
				case <-synced:
					return
				case <-ticks:
					if f, err := os.Open(firstFile(s.dir)); err == nil {
						f.Close()
					}
				}
			}
		})
		s.run("sync .")
	}
}

// juiceMeta is JuiceFS's metadata, which is local and so has no delay.
const juiceMeta = "badger:///var/lib/juicefs"

func formatJuiceFS(r *rig.Rig) {
	r.Command("juicefs", "format", "--no-agent", "--storage", "minio", "--bucket", r.Proxy.URL+"/"+rig.Bucket,
		"--access-key", rig.AccessKey, "--secret-key", rig.SecretKey, juiceMeta, "volume").Run().OK()
}

func openJuiceFS(s *session) {
	// JFS_SUPERVISOR makes the first process serve the mount itself.
	serve(s, `env JFS_SUPERVISOR=1 juicefs mount --no-usage-report --no-agent --no-syslog --hide-internal --backup-meta 0
		--writeback --max-uploads 64 --buffer-size 1024 --readdir-cache --attr-cache 1h --entry-cache 1h --dir-entry-cache 1h
		--negative-entry-cache 1h --open-cache 1h --cache-dir `+cacheDir+" "+juiceMeta)
	// A closed file's blocks lie in rawstaging until they are stored.
	s.flush = func() {
		staging, _ := filepath.Glob(cacheDir + "/*/rawstaging") // the pattern is well formed
		for _, dir := range staging {
			await(func() bool { return firstFile(dir) == "" })
		}
	}
}

// firstFile returns the path of a file below dir, or "" if it finds none.
func firstFile(dir string) (found string) {
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error { // the function returns no error
		if err == nil && !d.IsDir() {
			found = path
			return fs.SkipAll
		}
		return nil
	})
	return found
}

func openRclone(s *session) {
	const control = "127.0.0.1:5572"
	serve(s, `rclone mount --vfs-cache-mode full --vfs-write-back 1s --dir-cache-time 1h --attr-timeout 1h --vfs-fast-fingerprint
		--vfs-read-chunk-size 4M --links --rc --rc-addr `+control+" --cache-dir "+cacheDir+" "+remote)
	s.flush = func() {
		time.Sleep(100 * time.Millisecond) // the kernel reports a close late; the upload waits a second in any case
		await(func() bool {
			reply, err := http.Post("http://"+control+"/vfs/stats", "", nil)
			s.r.Check(err)
			defer reply.Body.Close()
			var stats struct {
				InUse     int
				DiskCache struct{ UploadsQueued, UploadsInProgress int }
			}
			s.r.Check(json.NewDecoder(reply.Body).Decode(&stats))
			return stats.InUse > 0 && stats.DiskCache.UploadsQueued+stats.DiskCache.UploadsInProgress == 0
		})
	}
}

// openS3FS needs no flush, since s3fs stores a file before close returns.
func openS3FS(s *session) {
	// parallel_count is the name of max_thread_count that old versions know too.
	serve(s, "s3fs -f -o use_path_request_style,listobjectsv2,stat_cache_expire=3600,multipart_size=16,parallel_count=64"+
		",use_cache="+cacheDir+",url="+s.r.Proxy.URL+" "+rig.Bucket)
}

// serve starts a FUSE server that stays in the foreground and takes its mount point last.
func serve(s *session, command string) {
	s.r.Command("mkdir", "-p", cacheDir).Run().OK()
	cmd := s.r.Command(append(strings.Fields(command), s.dir)...)
	cmd.Env, cmd.Timeout = append(rcloneEnv(s.r, s.r.Proxy.URL), "AWS_ENDPOINT_URL="+s.r.Proxy.URL), timeout
	server := cmd.Start()
	s.r.Eventually("the mount", func() bool { return server.Ended() || strings.Contains(s.r.ReadFile("/proc/mounts"), s.dir) })
	if server.Ended() {
		server.Wait().OK()
	}
	s.server = server.PID
	s.close = func() {
		s.r.Command("umount", s.dir).Run().OK()
		server.Wait().OK()
	}
}
