#!/bin/sh
# dist.sh DIR BUILD_FLAGS ARCH… writes a release to the empty directory DIR. Run it from the root of the checkout.
set -eu
out=$1 flags="-buildvcs=auto $2"
shift 2
umask 022
export CGO_ENABLED=0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A release is what `make install` installs, with the programs built again for each architecture.
make --no-print-directory install DESTDIR= PREFIX="$work/native" BUILD_FLAGS="$flags"
version=$("$work/native/bin/grantfs" --version)
version=${version##* v}
tag=v$(echo "$version" | tr + -) # an image's tag cannot have the plus of "+dirty"
doc=$work/native/share/doc/grantfs
sed -i "s/newTag: latest/newTag: $tag/" "$doc/docs/deploy/kubernetes/kustomization.yaml"

# The programs are static, so their libraries' licences go with them.
go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/... | sort -u |
	while read -r module dir; do
		echo "======== $module"
		find "$dir" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|notice\|copying\)[^/]*' ! -name '*.go' | sort | xargs -rd '\n' cat
	done >"$doc/THIRD-PARTY"

for arch; do
	name=grantfs_${version}_linux_$arch
	cp -a "$work/native" "$work/$arch"
	# shellcheck disable=SC2086
	GOARCH=$arch go build $flags -o "$work/$arch/bin/" ./cmd/...
	tar -C "$work" --transform "s/^$arch/$name/" --sort=name --owner=0 --group=0 --numeric-owner -czf "$out/$name.tar.gz" "$arch"
	ARCH=$arch VERSION=$version TREE=$work/$arch go tool -modfile=integration/tools/nfpm/go.mod \
		nfpm package --packager deb --config integration/dist/nfpm.yaml --target "$out/$name.deb"
done
go run ./integration/dist/images "$out/grantfs_${version}_images.tar" "$tag" "$work" "$@"

cd "$out"
sha256sum grantfs_* >SHA256SUMS
