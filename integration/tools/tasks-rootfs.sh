#!/bin/bash
# Builds in $2, from the Debian test image in $1, the root file system for the benchmark's whole tasks. It gains Go and Rust,
# a repository of a project in each language in /opt/projects, and all that those install, so that no task needs a network.
set -euo pipefail
export LC_ALL=C DEBIAN_FRONTEND=noninteractive GIT_CONFIG_GLOBAL=/dev/null

if [ "${1:?}" != inside ]; then
	root=${2:?}
	cp -aT "$1" "$root"
	mkdir "$root/usr/local/go" "$root/opt/projects"
	cp -rL "$(go env GOROOT)"/{VERSION,go.env,bin,lib,pkg,src} "$root/usr/local/go"
	ln -s ../go/bin/go "$root/usr/local/bin/go"
	# The machine's own settings decide where modules and packages come from, and whom to trust for that.
	(
		cd "$root/opt"
		export GOMODCACHE=$PWD/go-modules GOFLAGS=-modcacherw
		go mod download github.com/spf13/cobra@v1.8.1
		cp -r go-modules/github.com/spf13/cobra@v1.8.1 projects/go
		go -C projects/go mod download
	)
	cp /etc/ssl/certs/ca-certificates.crt "$root/tmp/ca"
	cp "$0" "$root/tmp/script"
	mount -t proc proc "$root/proc"
	exec chroot "$root" env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin NODE_EXTRA_CA_CERTS=/tmp/ca \
		npm_config_registry="$(npm config get registry)" bash /tmp/script inside
fi

python_packages="attr iniconfig markupsafe packaging pluggy pytest"
sed -i 'p; s/^deb /deb-src /' /etc/apt/sources.list
apt-get update -qq
# shellcheck disable=SC2046,SC2086
apt-get install -y -qq --no-install-recommends -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Use-Pty=0 xz-utils \
	cargo librust-tempfile-dev librust-doc-comment-dev python3-wheel python3-wheel-whl $(printf 'python3-%s ' $python_packages) >/dev/null
cd /opt/projects

# Go: Cobra. A first run elsewhere leaves the standard library compiled, as it is on a developer's machine.
go env -w GOPROXY=file:///opt/go-modules/cache/download GOSUMDB=off GOTOOLCHAIN=local CGO_ENABLED=0
go telemetry off
GOMODCACHE=/opt/go-modules go -C go test -c -o /tmp/ ./...
printf '%s\n' /.modules/ /bin/ >go/.gitignore

# Node: qs, with the development dependencies that its bundle and its tests need.
(
	mkdir node
	cd node
	tar -xzf "$(npm pack --silent qs@6.13.0)" --strip-components 1
	rm -r ./*.tgz dist
	node -e 'const file = "./package.json", all = require(file), needed = /browserify|^tape$|^(has-|es-value|for-each|iconv|mock-|object-|safer-)/
		all.devDependencies = Object.fromEntries(Object.entries(all.devDependencies).filter(([name]) => needed.test(name)))
		fs.writeFileSync(file, JSON.stringify(all, null, 2))'
	npm install --silent --ignore-scripts --no-audit --before 2024-10-01
	printf '%s\n' node_modules/ /dist/ >.gitignore
)

# Python: Jinja. Debian has few wheels, so its packages are packed as wheels again.
(
	cd /tmp
	apt-get source -qq --download-only -o APT::Sandbox::User=root jinja2
	mkdir /opt/projects/python
	tar -xf jinja2_*.orig.tar.* --strip-components 1 -C /opt/projects/python
	printf '%s\n' /.venv/ /build/ /dist/ __pycache__/ '*.egg-info/' /.pytest_cache/ >/opt/projects/python/.gitignore
	for package in $python_packages; do
		mkdir "$package"
		dpkg -L "python3-$package" | grep -x '/usr/lib/python3/dist-packages/[^/]*' | xargs cp -rt "$package"
		find "$package" -name __pycache__ -prune -exec rm -r {} +
		for info in "$package"/*.egg-info; do
			[ -d "$info" ] || continue
			mv "$info/PKG-INFO" "$info/METADATA"
			printf '%s\n' 'Wheel-Version: 1.0' 'Root-Is-Purelib: true' 'Tag: py3-none-any' >"$info/WHEEL"
			mv "$info" "${info%.egg-info}.dist-info"
		done
		python3 -m wheel pack --dest-dir /usr/share/python-wheels "$package" >/dev/null
	done
)

# Rust: tempfile, with Debian's crates as its registry.
cp -rL /usr/share/cargo/registry/tempfile-* rust
rm -rf rust/.cargo-checksum.json rust/debian
echo /target/ >rust/.gitignore
mkdir /root/.cargo
printf '%s\n' 'source.crates-io.replace-with = "debian"' 'source.debian.directory = "/usr/share/cargo/registry"' >/root/.cargo/config.toml

for project in *; do
	git -C "$project" init -q -b main
	git -C "$project" add .
	git -C "$project" -c user.name=bench -c user.email=bench@example.com commit -qm Start
	git clone -q --bare --no-local "$project" "$project.git"
	rm -rf "$project"
done
rm -rf /tmp/* /var/cache/apt /var/lib/apt/lists /usr/share/doc /usr/share/man
