package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/overlaycapture"
)

// Environment returns, as NAME=VALUE, the variables that grantd gives the run's processes. Some are secrets, which the
// caller must neither log nor store. No widening changes them, and a grant that has no use for them costs no request.
func (r *Run) Environment(ctx context.Context, gateway string) ([]string, error) {
	if claims := r.Claims(); len(claims.Secrets)+len(claims.Models)+len(claims.Sources) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	variables, err := r.client.Environment(ctx, gateway)
	if err != nil {
		return nil, err
	}
	var env []string
	for _, v := range variables {
		if v.Secret != "" {
			r.output.Hide(v.Value)
			if err := r.record.addSecret(v.Secret, []byte(v.Value)); err != nil {
				return nil, err
			}
		}
		env = append(env, v.Name+"="+v.Value)
	}
	return env, nil
}

func (r *Run) secret(ctx context.Context, name string) (api.SecretValue, error) {
	if err := grant.CheckSecretName(name); err != nil { // it goes into the path of a call to grantd
		return api.SecretValue{}, &api.Error{Code: api.CodeInvalid, Message: err.Error()}
	}
	value, err := r.client.Secret(ctx, name)
	if err == nil {
		r.output.Hide(string(value))
		err = r.record.addSecret(name, value)
	}
	if err != nil {
		return api.SecretValue{}, err
	}
	return api.SecretValue{Value: value}, nil
}

// addSecret makes sure that every later capture recognises a value, even after a power cut. Only then may a sandbox have it.
func (r *record) addSecret(name string, value []byte) (err error) {
	r.mu.Lock()
	if !slices.ContainsFunc(r.secrets, func(known overlaycapture.Secret) bool { return known.In(value) }) {
		err = r.appendLocked(note{Secrets: []overlaycapture.Secret{overlaycapture.NewSecret(name, value)}})
	}
	r.mu.Unlock()
	if err := errors.Join(err, r.sync()); err != nil {
		return fmt.Errorf("cannot hand out the secret %s, because the node cannot note that it must not be captured: %w", name, err)
	}
	return nil
}

func (r *record) knownSecrets() []overlaycapture.Secret {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.secrets)
}

// savedSecrets is a file beside a container's upper directory. It tells the container's next run which secrets its files may hold.
type savedSecrets struct {
	Version int                     `json:"version"`
	Secrets []overlaycapture.Secret `json:"secrets"`
}

func (c Container) secretsFile() string { return c.Upper + ".grantfs" }

// saveSecrets writes that file for the container's next run, unless the container is gone.
func (c Container) saveSecrets(secrets []overlaycapture.Secret) error {
	if len(secrets) == 0 {
		return nil
	}
	text, err := json.Marshal(savedSecrets{formatVersion, secrets})
	if err != nil {
		return err
	}
	file := c.secretsFile()
	err = os.WriteFile(file, text, 0o600)
	if err == nil {
		err = staging.SyncPath(file)
	}
	return ignore(err, fs.ErrNotExist)
}

// loadSecrets adds to the record the secrets of the container's earlier runs.
func (r *record) loadSecrets(c Container) error {
	text, err := os.ReadFile(c.secretsFile())
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	var saved savedSecrets
	if json.Unmarshal(text, &saved) != nil || saved.Version != formatVersion {
		return api.WithHint(fmt.Errorf("cannot tell which secrets container %s held before: %s is damaged or of another version", c.ID, c.secretsFile()),
			"start a new container")
	}
	return r.append(note{Secrets: saved.Secrets})
}
