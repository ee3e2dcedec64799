#!/usr/bin/env bash
# Drives the gateway over loopback: clients and an upstream that misbehave, with healthy requests
# beside them. It needs curl, wrk and Debian's python3-prometheus-client.
set -euo pipefail
cd "$(dirname "$0")"
cargo build --quiet
programs=${CARGO_TARGET_DIR:-../../target}/debug
scratch=$(mktemp -d)

finish() {
    local status=$?
    jobs -p | xargs -r kill 2>/dev/null || true
    ((status == 0)) || tail -n 40 "$scratch/log" >&2
    rm -r "$scratch"
}
trap finish EXIT

# expect WHAT ACTUAL PATTERN
expect() {
    # shellcheck disable=SC2053 # What is expected is a pattern.
    [[ $2 == $3 ]] || { echo "$1: expected '$3', got '$2'" >&2; exit 1; }
    echo "ok: $1"
}

fetch() {
    curl --silent --noproxy '*' --max-time 60 "$@"
}

# Prints the body, the status and curl's exit code on one line.
ask() {
    fetch --write-out '%{http_code} %{exitcode}' "${@:2}" "$url$1" | tr '\n' ' ' || true
}

# Opens a bare connection to the gateway, as file 5.
connect() {
    exec 5<>"/dev/tcp/127.0.0.1/${url##*:}"
}

# Reads file 5, and says whether it ended. A reset is an end too.
wait_for_close() {
    local status=0
    timeout 60 cat <&5 >/dev/null 2>&1 || status=$?
    if ((status == 124)); then echo open; else echo closed; fi
}

# Writes $1 five times a second, for two minutes or until nobody reads it.
trickle() {
    for _ in {1..600}; do
        printf %s "$1" 2>/dev/null || break
        sleep 0.2
    done
}

wait_for_timeout() {
    for _ in {1..600}; do
        [[ $(fetch "$metrics") != *"limit=\"$1\"} "[1-9]* ]] || return 0
        sleep 0.1
    done
    echo "/metrics never showed a timeout of the limit '$1'" >&2
    return 1
}

silent_client() {
    connect
    expect "a silent client" "$(wait_for_close)" closed
}

silent_http2_client() {
    connect
    printf 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n' >&5
    expect "a silent HTTP/2 client" "$(wait_for_close)" closed
}

trickled_header() {
    connect
    printf 'GET / HTTP/1.1\r\nx-slow: ' >&5
    trickle x >&5 &
    expect "a trickled header" "$(wait_for_close)" closed
}

trickled_body() {
    expect "a trickled body" "$(trickle x | ask /echo --request POST --upload-file -)" \
        '*the body did not end within 3s 408 *'
}

client_that_never_reads() {
    connect
    printf 'GET /endless HTTP/1.1\r\nhost: test\r\n\r\n' >&5
    wait_for_timeout write
    expect "a client that never reads" "$(wait_for_close)" closed
}

hung_upstream() {
    expect "a hung upstream" "$(ask /hang)" '504 0'
    expect "a hung upstream, by HTTP/2" "$(ask /hang --http2-prior-knowledge)" '504 0'
}

upstream_that_hangs_in_the_body() {
    # curl's code 18 means that the response was cut short.
    expect "an upstream that hangs in the body" "$(ask /hang-in-body)" 'begun 200 18'
}

mkfifo "$scratch"/{upstream,gateway}
"$programs/demo-upstream" 0 >"$scratch/upstream" &
read -r -t 60 _ _ upstream <"$scratch/upstream"
"$programs/gateway" --upstream "$upstream" --listen 127.0.0.1:0 --admin 127.0.0.1:0 \
    --header-timeout 2s --frame-timeout 2s --body-timeout 3s --request-timeout 2s \
    --write-timeout 2s --idle-timeout 3s --health-interval 3s \
    >"$scratch/gateway" 2>"$scratch/log" &
gateway=$!
{ read -r -t 60 _ _ url && read -r -t 60 _ _ metrics; } <"$scratch/gateway"

expect "a request" "$(ask /)" 'hello 200 0'
expect "a body, by HTTP/2" "$(ask /echo --http2-prior-knowledge --data 'ping ')" 'ping 200 0'

wrk --threads 1 --connections 16 --duration 3m --timeout 60s "$url/" >"$scratch/wrk" &
load=$!
cases=()
for case in silent_client silent_http2_client trickled_header trickled_body \
    client_that_never_reads hung_upstream upstream_that_hangs_in_the_body; do
    "$case" &
    cases+=($!)
done
for case in "${cases[@]}"; do wait "$case"; done

# On SIGINT wrk stops and reports. It prints a line about errors only if there were any.
kill -INT "$load"
wait "$load"
read -r healthy _ < <(grep 'requests in' "$scratch/wrk")
expect "$healthy healthy requests beside them" "$healthy" '[1-9][0-9][0-9]*'
expect "none of them failed" "$(grep -E 'Socket errors|Non-2xx' "$scratch/wrk")" ''

# A connection's timeout is counted just after it has closed.
wait_for_timeout idle
counts=$(fetch "$metrics" | /usr/bin/python3 -c '
import sys
from prometheus_client.openmetrics.parser import text_fd_to_metric_families
families = {family.name: family.samples for family in text_fd_to_metric_families(sys.stdin)}
print(*sorted("%s=%d" % (sample.labels["limit"], sample.value) for sample in families["gateway_timeouts"]))
print("fired=%d" % families["shardwheel_sleeps_fired"][0].value)')
expect "/metrics parses, and shows the timeouts" "$counts" \
    $'connect=0 drain=0 header=2 health=0 idle=1 keep_alive=0 request=2 request_body=1 response_body=1 write=1\nfired=[1-9]*'

# SIGTERM comes with one connection idle, and one in the middle of a response.
connect
exec 6< <(fetch --no-buffer "$url/count")
read -r -t 60 first <&6
kill -TERM "$gateway"
expect "a response in flight at SIGTERM" "$first $(tr '\n' ' ' <&6)" '1 2 3 4 5 '
timeout 60 tail --pid "$gateway" --sleep-interval 0.1 --follow /dev/null
status=0
wait "$gateway" || status=$?
expect "the exit status" "$status" 0
expect "no panic, and nothing cut off" "$(grep -E 'panic|cutting off' "$scratch/log")" ''
