package rollback

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const stampFormat = 1

// Stamp is a file that records the generation of the ledger beside it.
type Stamp struct {
	Path string
	// BesideStore means that the store is in the same directory, and its markers go back in time with the ledger. Any copy
	// of the directory then counts as a restore.
	BesideStore bool

	mu sync.Mutex
}

type stampContent struct {
	Format     int   `json:"format"`
	Generation int64 `json:"generation"`
	// Born is the file's own time of birth, which no program can give to a copy. It is 0 if the file system keeps none.
	Born int64 `json:"born"`
}

// Renew brings the stamp up to date.
func (s *Stamp) Renew(ctx context.Context, l *ledger.Ledger) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	generation, err := l.Advance(ctx, time.Now())
	if err != nil {
		return err
	}
	// It is a new file each time, so that an older one which is copied over it in place shows too.
	file, err := renameio.NewPendingFile(s.Path, renameio.WithTempDir(filepath.Dir(s.Path)), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // the failure that matters has been returned
	if err := json.NewEncoder(file).Encode(stampContent{stampFormat, generation, birthTime(file.Name())}); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func birthTime(path string) int64 {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return 0
	}
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano()
}

// evidence says what shows that the ledger has gone back, or returns "".
func (s *Stamp) evidence(ctx context.Context, l *ledger.Ledger) (string, error) {
	text, err := os.ReadFile(s.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	var stamp stampContent
	if json.Unmarshal(text, &stamp) != nil || stamp.Format != stampFormat {
		return "", api.WithHint(fmt.Errorf("%s is damaged or from a newer grantd", s.Path),
			"remove it, and run `grantd restored` if the ledger is from a backup")
	}
	generation, err := l.Generation(ctx)
	switch born := birthTime(s.Path); {
	case err != nil:
		return "", err
	case generation < stamp.Generation:
		return "the ledger is older than " + s.Path, nil
	case s.BesideStore && born != 0 && stamp.Born != 0 && born != stamp.Born:
		return "the state directory is a copy", nil
	}
	return "", nil
}

// CheckStamp revokes every grant if the stamp shows a rollback. It must come before the stamp is renewed.
func (g *Guard) CheckStamp(ctx context.Context) error {
	if g.stamp == nil {
		return nil
	}
	evidence, err := g.stamp.evidence(ctx, g.ledger)
	if err != nil || evidence == "" {
		return err
	}
	if err := g.restored(ctx, "", evidence); err != nil {
		return err
	}
	return g.Stamp(ctx)
}

// Stamp renews the stamp, if there is one, so that every backup taken so far shows as one.
func (g *Guard) Stamp(ctx context.Context) error {
	if g.stamp == nil {
		return nil
	}
	return g.stamp.Renew(ctx, g.ledger)
}
