# shellcheck shell=bash
# Finds the programs that .ci/run needs, and installs the missing ones.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/cacheguard
linter_version=2.16.0

# Redis 7 is the system's redis-server. The others come from conda-forge, and are
# named <package>-<version>.
system_server=redis-server
conda_servers=(redis-server-6.2 redis-server-8.8 valkey-server-9.1)

server_path() {
	if [[ $1 == "$system_server" ]]; then
		echo "$1"
	else
		echo "$cache/$1/bin/${1%-*}"
	fi
}

have() { command -v "$1" >/dev/null; }

fail() {
	echo "$*" >&2
	exit 1
}

# need_system PROGRAM PACKAGE: only root on Debian gets the package installed.
need_system() {
	have "$1" && return
	if ((EUID != 0)) || ! have apt-get; then
		fail "$1 is not on PATH: install the $2 package"
	fi
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2" >/dev/null
}

need_redis() { need_system redis-server redis-server; }

need_promtool() { need_system promtool prometheus; }

# The race detector needs cgo.
need_compiler() { need_system cc build-essential; }

need_conda_servers() {
	local server
	for server in "${conda_servers[@]}"; do
		have "$(server_path "$server")" && continue
		have micromamba || fail "$server is missing from $cache: install micromamba, which fetches it"
		micromamba create -y -q -p "$cache/$server" -c conda-forge "${server%-*}=${server##*-}"
	done
}

linter() {
	local bin
	bin=$(go env GOBIN)
	"${bin:-$(go env GOPATH)/bin}/golangci-lint" "$@"
}

need_linter() {
	[[ $(linter version --short 2>/dev/null) == "$linter_version" ]] && return
	go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$linter_version"
}
