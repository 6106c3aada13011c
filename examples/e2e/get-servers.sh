#!/bin/sh
# Puts kube-apiserver and etcd under the repository's bin/, unless they are
# there already, and prints their folder.
set -eu
dir=$(cd "$(dirname "$0")/../.." && pwd)/bin/envtest
kubernetes=1.34

fail() {
	echo "Could not get kube-apiserver and etcd with $1." >&2
	echo "Set KUBEBUILDER_ASSETS to a folder that holds both." >&2
	exit 1
}

if [ -x "$dir/bin/kube-apiserver" ] && [ -x "$dir/bin/etcd" ]; then
	echo "$dir/bin"
elif command -v micromamba >/dev/null; then
	micromamba create --yes --quiet --prefix "$dir" --override-channels --channel conda-forge \
		"kubernetes-server=$kubernetes" etcd >&2 || fail micromamba
	echo "$dir/bin"
else
	go run sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3 \
		use "$kubernetes.x" --bin-dir "$dir-releases" --print path || fail setup-envtest
fi
