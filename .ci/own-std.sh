# shellcheck shell=bash
# For the checks that build the standard library themselves: to instrument it, or for another
# system. They source this file.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
# Building the library takes unstable options. Nothing here is rebuilt or debugged.
export RUSTC_BOOTSTRAP=1 CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0 RUST_BACKTRACE=0
export PROPTEST_CASES=32

# Puts on the path a toolchain that has the library's source: rustup's, or else the same version
# from conda-forge. Fails if neither is to be had.
find_source() {
    local source=lib/rustlib/src/rust/library
    if [[ ! -d $(rustc --print sysroot)/$source ]] && ! rustup component add rust-src 2>/dev/null; then
        local version prefix
        version=$(rustc --version | cut -d ' ' -f 2)
        prefix=$PWD/target/rust-$version
        if [[ ! -d $prefix/$source ]]; then
            command -v micromamba >/dev/null || return 1
            micromamba create --quiet --yes --no-deps --prefix "$prefix" --channel conda-forge \
                "rust=$version" "rust-std-$(rustc --print host-tuple)=$version" \
                "rust-src=$version" || return 1
        fi
        PATH=$prefix/bin:$PATH
    fi
    LIBRARY=$(rustc --print sysroot)/$source
    [[ -d $LIBRARY ]]
}

require_source() {
    if ! find_source; then
        echo "This needs the standard library's source, from rustup or micromamba." >&2
        exit 1
    fi
}

# Installs those of these Debian packages that are missing.
require_packages() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@"
}

# Runs a cargo command for $TARGET, in a directory named after the calling script.
own_std() {
    # The library's own crates are passed to every crate, and would be reported as unused.
    RUSTFLAGS="${FLAGS:-} --cap-lints allow" cargo "$1" --quiet -Zbuild-std --target "$TARGET" \
        --target-dir "target/$(basename "$0")" "${@:2}"
}
