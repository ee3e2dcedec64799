#!/usr/bin/env bash
# Checks the axum_server example with curl. The arguments are the command that starts it:
#
#     check_axum_server.sh cargo run -q -p shardwheel-hyper --example axum_server --
set -euo pipefail
[[ $# -gt 0 ]] || { echo "usage: $0 COMMAND..." >&2; exit 2; }

expect() {
    # shellcheck disable=SC2053 # What is expected is a pattern.
    [[ $2 == $3 ]] || { echo "$1: expected '$3', got '$2'" >&2; exit 1; }
    echo "ok: $1"
}

get() {
    curl --silent --show-error --noproxy '*' --max-time 30 --write-out '%{http_code}' "$url$1" |
        tr '\n' ' '
}

# With no time to serve, it must stop by itself.
output=$("$@" 0 0)
expect "it stops by itself" "$output" 'listening on http://127.0.0.1:*'

exec 3< <(exec "$@" 0 120)
server=$!
trap 'kill "$server"' EXIT
read -r -t 60 _ _ url <&3

expect "a quick request" "$(get /)" 'hello 200'
expect "a slow request" "$(get /sleep/10)" 'slept 10 ms 200'
expect "a request timeout" "$(get /sleep/600000)" 408

# `read` gives 1 at the end of the stream, and over 128 if it gives up waiting.
exec 4<>"/dev/tcp/127.0.0.1/${url##*:}"
printf 'GET / HTTP/1.1\r\n' >&4
status=0
read -r -t 30 _ <&4 || status=$?
expect "a header timeout" "$status" 1

# The server counts a header timeout just after it has closed the connection.
for _ in {1..100}; do
    stats=$(get /stats)
    [[ $stats == 'header_timeouts 0 '* ]] || break
    sleep 0.1
done
expect "the counts" "$stats" 'header_timeouts [1-9] request_timeouts 1 *200'
