#!/bin/sh
# Installs the outside programs that the tests check fracgpu against. Without them those tests are skipped, except in CI.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools

debian='util-linux dbus-daemon runc busybox-static prometheus tmux curl'
conda='nvidia-ml-py seaweedfs grpcurl'

missing=''
for package in $debian; do
	dpkg -s "$package" >/dev/null 2>&1 || missing="$missing $package"
done
if [ -n "$missing" ]; then
	apt-get update -qq
	# shellcheck disable=SC2086 # a list of words
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
fi

if [ "$(cat "$tools/conda/wanted" 2>/dev/null)" != "$conda" ]; then
	rm -rf "$tools/env" "$tools/conda"
	# shellcheck disable=SC2086
	micromamba create -y -q -p "$tools/env" -c conda-forge $conda
	# Only these go on the tests' PATH, not all that the packages bring along.
	mkdir -p "$tools/conda/bin"
	ln -s "$tools/env/bin/python" "$tools/conda/bin/nvml-python"
	ln -s "$tools/env/bin/weed" "$tools/env/bin/grpcurl" "$tools/conda/bin/"
	echo "$conda" >"$tools/conda/wanted"
fi
