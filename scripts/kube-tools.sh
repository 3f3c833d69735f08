#!/bin/sh
# Builds Kubernetes from its Go module into .tools/kube/bin, and adds etcd and helm from conda-forge.
# conda-forge's own Kubernetes is older than the form of ResourceSlice that the DRA driver publishes.
set -eu
cd "$(dirname "$0")/.."
release=1.37.3
tools=$PWD/.tools/kube
[ "$(cat "$tools/built" 2>/dev/null)" != $release ] || exit 0

rm -rf "$tools"
micromamba create -y -q -p "$tools/env" -c conda-forge kubernetes-helm etcd
mkdir "$tools/bin" "$tools/module"
ln -s "$tools/env/bin/helm" "$tools/env/bin/etcd" "$tools/bin/"

# The module names its staging modules at v0.0.0, and finds them in folders that a download lacks. Each is also released by itself.
cd "$tools/module"
go mod init kube-tools 2>/dev/null
manifest=$(go list -m -f '{{.GoMod}}' k8s.io/kubernetes@v$release)
sed -n 's|^\t\(k8s.io/[^ ]*\) => ./staging/.*|\1|p' "$manifest" | while read -r staged; do
	go mod edit -replace "$staged=$staged@v0.${release#1.}"
done
go mod edit -require k8s.io/kubernetes@v$release

minor=$(echo $release | cut -d. -f2)
version=k8s.io/component-base/version
for program in kube-apiserver kube-scheduler kube-controller-manager kubelet kubectl; do
	CGO_ENABLED=0 go build -mod=mod -o "$tools/bin/" \
		-ldflags "-s -X $version.gitVersion=v$release -X $version.gitMajor=1 -X $version.gitMinor=$minor" "k8s.io/kubernetes/cmd/$program"
done
echo $release >"$tools/built"
