package commands

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/envd/account"
)

const (
	// sdkShell is the shell through which the SDKs run everything.
	sdkShell    = "/bin/bash"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Prepare sets cmd up to run what the request asks for, with the process's own user, variables and directory wherever
// the request names none.
func Prepare(req *envd.StartRequest, cmd *exec.Cmd) error {
	user, err := account.Lookup(req.User)
	if err != nil {
		return err
	}
	if cmd.Dir, err = directory(user, string(req.Process.Cwd)); err != nil {
		return err
	}
	if cmd.Env, err = environment(user, cmd.Dir, req); err != nil {
		return err
	}
	if !user.Own {
		credential := &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID)}
		for _, group := range user.Groups {
			credential.Groups = append(credential.Groups, uint32(group))
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: credential}
	}
	path := cmp.Or(string(req.Process.Envs["PATH"]), os.Getenv("PATH"), defaultPath)
	cmd.Args = req.Process.Argv()
	if cmd.Args[0] == sdkShell {
		cmd.Args = shell(cmd.Args[1:], path)
	}
	cmd.Path, cmd.Err = lookPath(cmd.Args[0], path, cmd.Dir)
	return nil
}

func directory(user *account.Account, name string) (string, error) {
	dir, err := user.Path(name)
	if err == nil {
		_, err = os.Stat(dir + "/.")
	}
	if err != nil {
		return "", api.Errorf(api.CodeInvalid, "cannot run a command in %q: %v", cmp.Or(dir, name), cmp.Or(errors.Unwrap(err), err))
	}
	return dir, nil
}

// environment may name a variable twice; exec takes the last.
func environment(user *account.Account, dir string, req *envd.StartRequest) ([]string, error) {
	env := append(os.Environ(), "PWD="+dir)
	if !user.Own {
		env = append(env, "HOME="+user.Home, "USER="+user.Name, "LOGNAME="+user.Name)
	}
	if req.PTY != nil && os.Getenv("TERM") == "" {
		env = append(env, "TERM=xterm")
	}
	for _, name := range slices.Sorted(maps.Keys(req.Process.Envs)) {
		entry := name + "=" + string(req.Process.Envs[name])
		if name == "" || strings.Contains(name, "=") || strings.Contains(entry, "\x00") {
			return nil, api.Errorf(api.CodeInvalid, "cannot set the variable %q: it needs a name without =, and cannot contain a NUL", name)
		}
		env = append(env, entry)
	}
	return env, nil
}

// shell returns the command line for the SDKs' shell. Small images have only sh. Most systems' /etc/profile sets PATH
// anew, which would hide the image's own programs from a login shell, so path is put back in front afterwards.
func shell(args []string, path string) []string {
	program := sdkShell
	if _, err := os.Stat(program); err != nil {
		program = "sh"
		if _, err := os.Stat("/bin/sh"); err == nil {
			program = "/bin/sh"
		}
	}
	quoted := "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	restore := fmt.Sprintf(`[ "$PATH" = %s ] || export PATH=%[1]s:"$PATH"; `, quoted)
	switch {
	case len(args) >= 3 && args[0] == "-l" && args[1] == "-c":
		return append([]string{program, "-l", "-c", restore + args[2]}, args[3:]...)
	case slices.Equal(args, []string{"-i", "-l"}):
		return []string{program, "-l", "-c", restore + "exec " + program + " -i"}
	}
	return append([]string{program}, args...)
}

// lookPath is exec.LookPath with the command's own PATH and directory.
func lookPath(program, path, dir string) (string, error) {
	if strings.Contains(program, "/") {
		return program, nil
	}
	for _, entry := range filepath.SplitList(path) {
		if !filepath.IsAbs(entry) {
			entry = filepath.Join(dir, entry)
		}
		if found, err := exec.LookPath(filepath.Join(entry, program)); err == nil {
			return found, nil
		}
	}
	return program, &fs.PathError{Op: "exec", Path: program, Err: syscall.ENOENT}
}
