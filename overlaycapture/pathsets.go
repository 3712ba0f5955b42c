package overlaycapture

import (
	"slices"
	"strings"
)

// pathSet is a set of paths, each covering all below it.
type pathSet struct {
	// rooted paths start at the root; anywhere paths may start in any directory.
	rooted, anywhere []string
}

func newPathSet(rooted, anywhere string) pathSet {
	wrap := func(list string) (paths []string) {
		for p := range strings.FieldsSeq(list) {
			paths = append(paths, "/"+p+"/")
		}
		return paths
	}
	return pathSet{wrap(rooted), wrap(anywhere)}
}

func (c pathSet) has(p string) bool {
	p = "/" + p + "/"
	return slices.ContainsFunc(c.rooted, func(s string) bool { return strings.HasPrefix(p, s) }) ||
		slices.ContainsFunc(c.anywhere, func(s string) bool { return strings.Contains(p, s) })
}

// credentials are listed in the manifest and never stored. Those of a home directory match anywhere, since a home can be
// anywhere.
var credentials = newPathSet(`
	etc/shadow etc/shadow- etc/gshadow etc/gshadow- etc/krb5.keytab etc/ssl/private etc/apt/auth.conf
	etc/apt/auth.conf.d etc/ssh/ssh_host_rsa_key etc/ssh/ssh_host_ecdsa_key etc/ssh/ssh_host_ed25519_key run/secrets
	var/run/secrets`, `
	.ssh .gnupg .aws .azure .kube .oci .config/gcloud .config/gh .config/glab-cli .config/rclone .config/git/credentials
	.config/containers/auth.json .docker/config.json .dockercfg .git-credentials .netrc .npmrc .yarnrc.yml .pypirc
	.pgpass .my.cnf .s3cfg .boto .passwd-s3fs .vault-token .terraformrc .terraform.d/credentials.tfrc.json
	.cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml .gradle/gradle.properties
	.composer/auth.json .config/composer/auth.json .config/pypoetry/auth.toml .huggingface/token
	.cache/huggingface/token .cache/huggingface/stored_tokens .claude/.credentials.json .codex/auth.json`)

// packages is where package managers install and cache. People's own work goes to usr/src and usr/local/bin, so those
// are not here.
var packages = newPathSet(`
	bin sbin lib lib32 lib64 libx32 usr/bin usr/sbin usr/lib usr/lib32 usr/lib64 usr/libx32 usr/libexec usr/include
	usr/share usr/games usr/local/lib usr/local/lib64 usr/local/include usr/local/share usr/local/go
	usr/local/cargo/registry usr/local/rustup usr/local/bundle opt/conda nix var/cache var/lib/apt var/lib/dpkg
	var/lib/ucf var/lib/systemd var/lib/rpm var/lib/dnf var/lib/pacman var/lib/gems var/log/apt var/log/dpkg.log
	var/log/alternatives.log etc/alternatives etc/apk etc/fonts etc/ssl/certs etc/ld.so.cache`, `
	site-packages dist-packages __pycache__ node_modules .cache .npm .nvm .yarn .pnpm-store .bun .local/share/pnpm
	.local/share/uv .conda .pyenv .cargo/registry .cargo/git .rustup go/pkg .m2/repository .gradle .ivy2 .gem .nuget/packages`)
