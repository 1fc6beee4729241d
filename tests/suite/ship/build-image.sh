#!/usr/bin/env bash
# Builds the Dockerfile as localhost/gpuvitals, on bases made from this Debian host. Nothing is pulled.
# Usage: build-image.sh PROFILE TARGET_DIR, with buildah's storage chosen through the environment.
set -euo pipefail
profile=$1 target=$2
cd "$(dirname "$0")/../../.."
cargo_home=${CARGO_HOME:-$HOME/.cargo} toolchain=$(rustc --print sysroot)

# base NAME FILL OPTION...: an image with the files that FILL puts in a folder.
base() {
  local container
  container=$(buildah from scratch)
  "$2" "$(buildah mount "$container")"
  buildah config "${@:3}" "$container"
  buildah commit --quiet --rm "$container" "localhost/$1" >/dev/null
}

# The packages of distroless/base-nossl-debian12, but for its certificates. It has no shell.
runtime_files() {
  dpkg --listfiles base-files netbase tzdata libc6 |
    while read -r file; do if [ -f "$file" ] || [[ -L $file && $file = /*/* ]]; then echo "$file"; fi; done |
    tar --create --absolute-names --files-from - | tar --extract --directory "$1" 2>/dev/null
  mkdir -p "$1/var/lib"
}

# Its tools are this host's, mounted.
build_files() {
  mkdir -m 1777 "$1/tmp" "$1/etc"
  cp -a /bin /lib /lib64 /etc/alternatives "$1"
  mv "$1/alternatives" "$1/etc"
}

base runtime runtime_files --env PATH=/usr/local/bin
base build build_files --env "PATH=$toolchain/bin:/usr/bin" --env "CARGO_HOME=$cargo_home" \
  --env CARGO_NET_OFFLINE=true --env CARGO_INCREMENTAL=0 --env "CARGO_TARGET_DIR=$target/image"

# Compiled dependencies are borrowed, so that little but gpuvitals itself is compiled.
folder=${profile/dev/debug}
if [ -d "$target/$folder" ] && [ ! -d "$target/image/$folder" ]; then
  mkdir -p "$target/image/$folder/deps"
  cp -a "$target/$folder"/{.fingerprint,build} "$target/image/$folder"
  find "$target/$folder/deps" -name 'lib*' ! -name 'libgpuvitals*' -exec cp -at "$target/image/$folder/deps" {} +
fi
mkdir -p "$target/image"

buildah build --isolation chroot --pull-never --format docker --tag localhost/gpuvitals \
  --volume /usr:/usr:ro --volume "$toolchain:$toolchain:ro" \
  --volume "$cargo_home:$cargo_home" --volume "$target/image:$target/image" \
  --build-arg BUILD_IMAGE=localhost/build --build-arg RUNTIME_IMAGE=localhost/runtime \
  --build-arg "PROFILE=$profile" .
