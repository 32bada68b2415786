#!/usr/bin/env bash
# Builds the Dockerfile with no container engine and no image registry, then runs main_job.py on it.
# The base is a minimal Debian with Python, made by debootstrap and kept in the cache.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ "$(id -u)" != 0 ]; then
  echo "This test mounts and changes root, so it must run as root: sudo make image-test" >&2
  exit 1
fi
for tool in buildah debootstrap unshare; do
  if ! command -v "$tool" >/dev/null; then
    echo "$tool is missing. On Debian: apt-get install buildah debootstrap util-linux" >&2
    exit 1
  fi
done

python=$PWD/.venv/bin/python
suite=bookworm
base=${XDG_CACHE_HOME:-$HOME/.cache}/rollcall/base-$suite.tar
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

export BUILDAH_ISOLATION=chroot
buildah() { command buildah --storage-driver vfs --root "$work/store" --runroot "$work/run" "$@"; }

if [ ! -f "$base" ]; then
  echo "Making a Debian $suite base in $base; this happens once"
  # In a mount namespace, so that nothing stays mounted if it is interrupted.
  unshare --mount debootstrap --variant=minbase --include=python3-venv,ca-certificates \
    "$suite" "$work/debian" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >"$work/debootstrap.log" 2>&1 ||
    { tail -n 20 "$work/debootstrap.log" >&2; exit 1; }
  mkdir -p "$(dirname "$base")"
  tar -C "$work/debian" --exclude='./var/cache/apt/*' --exclude='./var/lib/apt/lists/*' \
    --exclude='./dev/*' -cf "$base.$$" .
  mv "$base.$$" "$base"
fi

container=$(buildah from scratch)
root=$(buildah mount "$container")
tar -C "$root" -xf "$base"
# pip in the build must find and trust the index that pip uses here.
bundle=/etc/ssl/certs/ca-certificates.crt
cp "${PIP_CERT:-$bundle}" "$root$bundle"
index=${PIP_INDEX_URL:-$("$python" -m pip config get global.index-url 2>/dev/null || true)}
printf '[global]\ncert = %s\n%s\n' "$bundle" "${index:+index-url = $index}" >"$root/etc/pip.conf"
buildah config --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
buildah commit --quiet --rm "$container" localhost/base >/dev/null

buildah build --pull-never --build-arg BASE=localhost/base --tag localhost/rollcall .

buildah inspect --type image localhost/rollcall >"$work/image.json"
root=$(buildah mount "$(buildah from --pull-never localhost/rollcall)")
IMAGE_ROOT=$root IMAGE_INSPECTION=$work/image.json "$python" -m pytest tests/image/main_job.py "$@"
