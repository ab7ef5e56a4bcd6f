#!/usr/bin/env bash
# Fills dist/ with archives, packages and checksums. `make dist` runs it, and sets the variables.
set -euo pipefail
: "${VERSION:?}" "${PLATFORMS:?}" "${NFPM:?}"
dist=$PWD/dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -rf "$dist"
mkdir -p "$dist" "$stage/completions"
cp -R README.md CHANGELOG.md deploy docs "$stage"

# A package's version starts with a digit, and rpm allows no dash in it.
version=${VERSION#v}
[[ $version == [0-9]*.* ]] || version=0.0.0+$version
export PACKAGE_VERSION=${version//-/.}

make --no-print-directory build BIN="$stage/walpost"
for shell in bash zsh fish; do
	"$stage/walpost" completion $shell >"$stage/completions/walpost.$shell"
done

for platform in $PLATFORMS; do
	os=${platform%/*} arch=${platform#*/}
	GOOS=$os GOARCH=$arch make --no-print-directory build BIN="$stage/walpost"
	tar -C "$stage" -czf "$dist/walpost_${PACKAGE_VERSION}_${os}_$arch.tar.gz" walpost README.md CHANGELOG.md completions deploy docs
	if [[ $os == linux ]]; then
		for format in deb rpm; do
			(cd "$stage" && ARCH=$arch $NFPM package --config deploy/package/nfpm.yaml --packager $format --target "$dist")
		done
	fi
done

cd "$dist"
$(command -v sha256sum || echo shasum -a 256) walpost* >SHA256SUMS
