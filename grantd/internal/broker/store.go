package broker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/grantfs/grantfs/grantd/address"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const (
	// minSecretSize keeps a value from matching by chance in replies and captured files.
	minSecretSize = 8
	// maxLine is the most bytes in an upstream's URL, in a header, and in a value that goes into one.
	maxLine = 8 << 10
	// maxSecrets is the most that one owner may have.
	maxSecrets = 1000
	// valueMark stands for the value in a header.
	valueMark     = "{}"
	defaultHeader = "Authorization: Bearer " + valueMark
)

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,199}$`)

// SetSecret stores a secret for an owner whom the caller represents. Its errors repeat nothing that was typed beside
// the name, in case that is the value in the wrong place.
func (b *Broker) SetSecret(ctx context.Context, caller *auth.Caller, req api.SetSecretRequest) (api.Secret, error) {
	ref, err := owned(caller, req.SecretRef)
	if err != nil {
		return api.Secret{}, err
	}
	use := withDefaults(ref.Name, req.SecretUse)
	if err := cmp.Or(checkUse(use), checkValue(use, req.Value)); err != nil {
		return api.Secret{}, api.Errorf(api.CodeInvalid, "cannot set the secret: %v", err)
	}
	if strings.Contains(strings.Join([]string{ref.Name, use.Variable, use.Upstream, use.Header}, "\x00"), string(req.Value)) {
		return api.Secret{}, api.WithHint(api.Errorf(api.CodeInvalid, "cannot set the secret: its value is also in its name, variable, upstream or header, which are not encrypted"),
			"in a header, write "+valueMark+" for the value")
	}
	s := api.Secret{SecretRef: ref, SecretUse: use, SetBy: caller.Name, Vetted: caller.Is(auth.Admin), Updated: time.Now().UTC()}
	err = b.Ledger.Secrets.Set(ctx, sealSecret(b.vault, s, req.Value), maxSecrets)
	if errors.Is(err, ledger.ErrCondition) {
		return api.Secret{}, api.WithHint(api.Errorf(api.CodeInvalid, "%s has %d secrets, which is the limit", ref.Owner, maxSecrets),
			"remove one with `grantfs secret rm`")
	}
	if err == nil {
		b.Log.Info("a secret was set", "name", s.Name, "owner", s.Owner.String(), "as", s.As, "by", caller.Name)
	}
	return s, err
}

// RemoveSecret removes a secret of an owner whom the caller represents.
func (b *Broker) RemoveSecret(ctx context.Context, caller *auth.Caller, ref api.SecretRef) (api.SecretRef, error) {
	ref, err := owned(caller, ref)
	if err != nil {
		return ref, err
	}
	err = b.Ledger.Secrets.Remove(ctx, ref)
	if errors.Is(err, ledger.ErrCondition) {
		return ref, api.WithHint(api.Errorf(api.CodeNotFound, "%s has no secret %s", ref.Owner, ref.Name),
			"`grantfs secret ls` shows each secret's owner")
	}
	if err == nil {
		b.Log.Info("a secret was removed", "name", ref.Name, "owner", ref.Owner.String(), "by", caller.Name)
	}
	return ref, err
}

// owned returns ref with its owner filled in, if the caller may change that secret.
func owned(caller *auth.Caller, ref api.SecretRef) (api.SecretRef, error) {
	if err := grant.CheckSecretName(ref.Name); err != nil {
		return ref, api.Errorf(api.CodeInvalid, "%v", err)
	}
	o := &ref.Owner
	o.Kind = cmp.Or(o.Kind, api.OwnerUser)
	if o.Kind == api.OwnerUser {
		o.Name = cmp.Or(o.Name, caller.Name)
	}
	named := o.Kind == api.OwnerUser || o.Kind == api.OwnerAgent
	switch {
	case !named && o.Kind != api.OwnerPlatform, named != (o.Name != ""), len(o.Name) > grant.MaxName, !isLine(o.Name):
		return ref, api.Errorf(api.CodeInvalid, "a secret's owner is the platform, with no name, or a user or an agent, with a name of 1 to %d printable bytes", grant.MaxName)
	case !named && !caller.Is(auth.Admin):
		return ref, api.WithHint(api.Errorf(api.CodeDenied, "only an administrator may change the platform's secrets"),
			"leave out --platform to keep a secret of your own")
	case named && !caller.Represents(o.Name):
		return ref, api.WithHint(api.Errorf(api.CodeDenied, "%s may not change the secrets of %s", caller.Name, o),
			"call as "+o.Name+", or as an administrator")
	}
	return ref, nil
}

func withDefaults(name string, use api.SecretUse) api.SecretUse {
	variable := strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
	use.As = cmp.Or(use.As, api.OnDemand)
	switch use.As {
	case api.InEnv:
		use.Variable = cmp.Or(use.Variable, variable)
	case api.Injected:
		use.Variable, use.Header = cmp.Or(use.Variable, variable+"_URL"), cmp.Or(use.Header, defaultHeader)
	}
	return use
}

func checkUse(use api.SecretUse) error {
	inVariable := use.As == api.InEnv || use.As == api.Injected
	switch {
	case !inVariable && use.As != api.OnDemand && use.As != api.Internal:
		return errors.New("its projection must be on-demand, env, injected or internal")
	case !inVariable && use.Variable != "":
		return fmt.Errorf("an %s secret has no variable", use.As)
	case inVariable && !variableName.MatchString(use.Variable):
		return errors.New("a variable's name is a letter and then up to 199 letters, digits and underscores")
	case grant.ReservedVariable(use.Variable):
		return fmt.Errorf("the variable %s is reserved for the sandbox's own environment: choose another", use.Variable)
	case use.As == api.Injected:
		_, _, err := parseUpstream(use.Upstream)
		return cmp.Or(err, checkHeader(use.Header))
	case use.Upstream != "" || use.Header != "":
		return errors.New("only an injected secret has an upstream or a header")
	}
	return nil
}

// parseUpstream returns an upstream's URL, with the host in the one form in which a grant judges it, and that host.
func parseUpstream(text string) (*url.URL, grant.Host, error) {
	u, err := url.Parse(text)
	if err == nil && len(text) <= maxLine && u.User == nil && !strings.ContainsAny(text, "?#") && !Climbs(u) {
		port := address.DefaultPort(u.Scheme)
		if host, err := grant.ParseHost(address.HostPort(u)); err == nil && port != "" {
			u.Host = strings.TrimSuffix(host.String(), ":"+port)
			return u, host, nil
		}
	}
	return nil, grant.Host{}, errors.New("its upstream must be a URL such as https://api.example.com/v1, with no user, query or fragment")
}

func checkHeader(line string) error {
	name, value, _ := strings.Cut(line, ":")
	if !httpguts.ValidHeaderFieldName(name) || !strings.Contains(value, valueMark) || len(line) > maxLine || !isLine(line) {
		return fmt.Errorf("its header must be one line such as %q, with %s for the value", defaultHeader, valueMark)
	}
	framing := slices.Concat(hopHeaders, []string{"Host", "Content-Length", "Accept-Encoding"})
	if slices.ContainsFunc(framing, func(h string) bool { return strings.EqualFold(h, name) }) {
		return fmt.Errorf("the header %s is HTTP's own, and cannot carry a secret", name)
	}
	return nil
}

func checkValue(use api.SecretUse, value []byte) error {
	switch {
	case len(value) < minSecretSize || len(value) > api.MaxSecretSize:
		return fmt.Errorf("its value must have %d to %d bytes", minSecretSize, api.MaxSecretSize)
	case use.As == api.InEnv && (!utf8.Valid(value) || bytes.IndexByte(value, 0) >= 0):
		return errors.New("a variable can hold only UTF-8 text with no NUL: have the sandbox read it on demand")
	case use.As == api.Injected && (len(value) > maxLine || !isLine(string(value)) || len(bytes.TrimSpace(value)) < len(value)):
		return fmt.Errorf("a header can hold only one line of up to %d bytes, with no space at either end", maxLine)
	}
	return nil
}

func isLine(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}
