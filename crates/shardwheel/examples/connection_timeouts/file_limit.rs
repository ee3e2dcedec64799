//! How many connections the process may open.

use std::io;

/// The most connections, up to `wanted`, for which both ends fit the limit on open files.
///
/// It raises the soft limit first, as far as that needs and the hard limit allows.
#[cfg(unix)]
pub fn connections(wanted: usize) -> io::Result<usize> {
    /// Left for the standard streams, the listener and the poller.
    const SPARE: libc::rlim_t = 32;

    let needed = 2 * wanted as libc::rlim_t + SPARE;
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a live `rlimit`, which the call fills in.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let raised = libc::rlimit {
        rlim_cur: needed.clamp(limit.rlim_cur, limit.rlim_max),
        ..limit
    };
    // SAFETY: the pointer is to a live `rlimit`, which the call only reads.
    if unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0 {
        limit = raised;
    }
    match limit.rlim_cur.min(needed).saturating_sub(SPARE) / 2 {
        0 | 1 => Err(io::Error::other(format!(
            "a limit of {} open files is too low: raise it with `ulimit -n`",
            limit.rlim_cur
        ))),
        fit => Ok(fit as usize),
    }
}

#[cfg(not(unix))]
pub fn connections(wanted: usize) -> io::Result<usize> {
    Ok(wanted)
}
