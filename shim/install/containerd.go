package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/spec"
)

const (
	handlerName = "grantfs"
	// The plugin that has the handlers was renamed in version 3 of containerd's configuration.
	plugin, oldPlugin = "io.containerd.cri.v1.runtime", "io.containerd.grpc.v1.cri"

	// These name files beside containerd's: a trial, what it held before, and a sign that containerd has yet to read it.
	trialSuffix, backupSuffix, unreadSuffix = ".grantfs-trial", ".before-grantfs", ".grantfs-unread"

	byHand = "add the handler yourself and restart containerd; the installer leaves alone a configuration that has it"
)

// handler is a table of containerd's configuration.
type handler struct {
	Type        string   `toml:"runtime_type"`
	Path        string   `toml:"runtime_path"`
	Annotations []string `toml:"pod_annotations"`

	text string
}

// outline is what the installer needs to know of a configuration of containerd.
type outline struct {
	Version int
	Plugins map[string]struct {
		Containerd struct{ Runtimes map[string]handler }
	}
}

func pluginOf(version int) string {
	if version < 3 {
		return oldPlugin
	}
	return plugin
}

func readHandler(file string) (handler, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return handler{}, err
	}
	var o outline
	if err := toml.Unmarshal(text, &o); err != nil {
		return handler{}, fmt.Errorf("%s: %w", file, err)
	}
	h := o.Plugins[plugin].Containerd.Runtimes[handlerName]
	if h.Type != spec.Runtime || !filepath.IsAbs(h.Path) {
		return h, fmt.Errorf("%s has no handler %q with the runtime_type %s and an absolute runtime_path", file, handlerName, spec.Runtime)
	}
	h.text = string(text)
	return h, nil
}

// daemon is the node's containerd.
type daemon struct {
	program, file string
	restart       []string
}

// plan returns containerd's file with the handler at its end, or nil if containerd has the handler already. Versions of
// containerd differ in how they merge tables with defaults and imports, so containerd itself is asked whether anything
// else would change.
func (d daemon) plan(ctx context.Context, h handler) ([]byte, error) {
	before, err := d.dump(ctx, d.file)
	if err != nil {
		return nil, err
	}
	if has, found := before.handler(); found {
		has.text = h.text
		if !reflect.DeepEqual(has, h) {
			return nil, api.WithHint(fmt.Errorf("containerd has another handler named %s", handlerName),
				"remove it from "+d.file+", or give both the same runtime_type, runtime_path and pod_annotations")
		}
		return nil, nil
	}
	text, err := os.ReadFile(d.file)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = fmt.Appendf(nil, "version = %d\n", before.Version), nil
	}
	var written outline
	if err := errors.Join(err, toml.Unmarshal(text, &written)); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", d.file, err)
	}
	if written.Version < 2 {
		return nil, api.WithHint(fmt.Errorf("%s is in version 1 of containerd's format", d.file), byHand)
	}
	text = fmt.Appendf(text, "\n%s", strings.ReplaceAll(h.text, plugin, pluginOf(written.Version)))

	trial := d.file + trialSuffix
	if err := errors.Join(os.MkdirAll(filepath.Dir(trial), 0o755), os.WriteFile(trial, text, 0o600)); err != nil {
		return nil, err
	}
	defer os.Remove(trial)
	after, err := d.dump(ctx, trial)
	if err != nil {
		return nil, api.WithHint(fmt.Errorf("cannot add the handler to %s: %w", d.file, err), byHand)
	}
	if _, found := after.handler(); !found {
		return nil, api.WithHint(fmt.Errorf("a file that %s imports would override the handler", d.file), byHand)
	}
	if key := difference("", before.all, after.all); key != "" {
		return nil, api.WithHint(fmt.Errorf("adding the handler to %s would also change %s", d.file, key),
			"write that setting out in the file, as `containerd config dump` shows it")
	}
	return text, nil
}

// settings is a configuration as containerd understands it.
type settings struct {
	outline
	all map[string]any
}

func (s settings) handler() (handler, bool) {
	h, found := s.Plugins[pluginOf(s.Version)].Containerd.Runtimes[handlerName]
	return h, found
}

func (d daemon) dump(ctx context.Context, file string) (s settings, err error) {
	out, err := output(ctx, d.program, "--config", file, "config", "dump")
	if err != nil {
		return s, err
	}
	err = errors.Join(toml.Unmarshal(out, &s.outline), toml.Unmarshal(out, &s.all))
	delete(s.all, "imports") // which can name the file itself
	return s, err
}

// difference returns a key, other than the handler, whose value is not the same in both tables.
func difference(prefix string, a, b map[string]any) string {
	for _, table := range []map[string]any{a, b} {
		for name := range table {
			if reflect.DeepEqual(a[name], b[name]) || strings.HasSuffix(prefix+name, ".runtimes."+handlerName) {
				continue
			}
			innerA, isA := a[name].(map[string]any)
			innerB, isB := b[name].(map[string]any)
			if !isA || !isB {
				return prefix + name
			}
			if key := difference(prefix+name+".", innerA, innerB); key != "" {
				return key
			}
		}
	}
	return ""
}

// apply gives containerd the file that plan returned. It also finishes an earlier call that was interrupted.
func (d daemon) apply(ctx context.Context, text []byte) error {
	unread, undo := d.file+unreadSuffix, func() error { return nil }
	if text != nil {
		var err error
		err = os.WriteFile(unread, nil, 0o600)
		if err == nil {
			undo, err = d.write(text)
		}
		if err != nil {
			return err
		}
	} else if _, err := os.Stat(unread); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	slog.Info("restarting containerd")
	if _, err := output(ctx, d.restart...); err != nil {
		err = errors.Join(err, undo())
		_, _ = output(context.WithoutCancel(ctx), d.restart...) // it may have stopped, and the first error says more
		return api.WithHint(fmt.Errorf("cannot restart containerd: %w", err), byHand)
	}
	return os.Remove(unread)
}

// write replaces containerd's file, through a link if it is one, and returns what undoes that.
func (d daemon) write(text []byte) (undo func() error, err error) {
	target, err := filepath.EvalSymlinks(d.file)
	if errors.Is(err, fs.ErrNotExist) {
		return func() error { return errors.Join(os.Remove(d.file), os.Remove(d.file+unreadSuffix)) }, replace(d.file, text, 0o644)
	}
	old, readErr := os.ReadFile(target)
	info, statErr := os.Stat(target)
	if err := errors.Join(err, readErr, statErr); err != nil {
		return nil, err
	}
	if err := replace(d.file+backupSuffix, old, info.Mode()); err != nil {
		return nil, err
	}
	undo = func() error { return errors.Join(replace(target, old, info.Mode()), os.Remove(d.file+unreadSuffix)) }
	return undo, replace(target, text, info.Mode())
}

func output(ctx context.Context, args ...string) ([]byte, error) {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Stderr = "/", &complaint
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(complaint.Bytes()))
	}
	return out, nil
}
