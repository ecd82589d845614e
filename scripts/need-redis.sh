# shellcheck shell=bash
# Source this to be sure of a Redis server. It sets and exports LEASEHOLD_TEST_SERVER, installing
# Redis if there is none and it can. Otherwise it says how, and exits.

install_redis() {
    local as_root=()
    if command -v apt-get >/dev/null; then
        if [ "$(id -u)" != 0 ]; then
            command -v sudo >/dev/null || return 1
            as_root=(sudo)
        fi
        echo "Redis is missing. Installing it with: ${as_root[*]:+sudo }apt-get install redis-server"
        # One stale package source fails the update, and need not fail the installation.
        "${as_root[@]}" apt-get update -qq || true
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq redis-server
    elif command -v brew >/dev/null; then
        echo "Redis is missing. Installing it with: brew install redis"
        brew install redis
    else
        return 1
    fi
}

if [ -n "${LEASEHOLD_TEST_SERVER:-}" ]; then
    if ! command -v "$LEASEHOLD_TEST_SERVER" >/dev/null; then
        echo "LEASEHOLD_TEST_SERVER is '$LEASEHOLD_TEST_SERVER', which is not a program." \
            "Point it at redis-server or valkey-server, or unset it." >&2
        exit 1
    fi
elif command -v redis-server >/dev/null || install_redis >&2; then
    LEASEHOLD_TEST_SERVER=redis-server
else
    cat >&2 <<'END'
Redis 7.0 or later is needed, and could not be installed. Install it with one of
    sudo apt-get install redis-server
    brew install redis
or set LEASEHOLD_TEST_SERVER to the path of a redis-server or valkey-server.
END
    exit 1
fi
export LEASEHOLD_TEST_SERVER
