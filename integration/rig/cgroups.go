package rig

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// cgroupRoots returns the directories that hold the cgroups of this rig's containers, under cgroup v1 and v2.
func cgroupRoots() []string {
	namespace := os.Getenv(namespaceVar)
	if namespace == "" {
		panic("rig: " + namespaceVar + " was cleared") // the patterns would match every cgroup
	}
	v1, _ := filepath.Glob("/sys/fs/cgroup/*/" + namespace) // the patterns are well formed
	v2, _ := filepath.Glob("/sys/fs/cgroup/" + namespace)
	return append(v1, v2...)
}

// cgroups returns the cgroups of this rig's containers, parents first.
func cgroups() []string {
	var dirs []string
	for _, root := range cgroupRoots() {
		_ = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() && path != root {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	return dirs
}

// thaw lets paused containers die. Under cgroup v1 a frozen process outlives SIGKILL.
func thaw() {
	for _, dir := range cgroups() {
		_ = os.WriteFile(dir+"/freezer.state", []byte("THAWED"), 0) // only one hierarchy has the file
	}
}

func removeCgroups() (err error) {
	for _, dir := range slices.Backward(append(cgroupRoots(), cgroups()...)) {
		if e := os.Remove(dir); !errors.Is(e, fs.ErrNotExist) { // hierarchies have aliases
			err = errors.Join(err, e)
		}
	}
	return err
}
