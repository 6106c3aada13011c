#!/bin/sh
# Runs the end-to-end tests. Arguments go to go test, as in: run.sh -run Shards
set -eu
cd "$(dirname "$0")"

if [ -z "${KUBEBUILDER_ASSETS:-}" ]; then
	KUBEBUILDER_ASSETS=$(./get-servers.sh)
	export KUBEBUILDER_ASSETS
fi
# Debian keeps nginx in sbin, which only root has on its path.
export PATH="$PATH:/usr/sbin"

# The parallel tests mostly wait, so they need not have a core each.
exec go test -tags e2e -count 1 -parallel 3 -timeout 30m -v . "$@"
