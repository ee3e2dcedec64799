//! Running a test in a process of its own.

use std::io::Read;
use std::process::{Command, Stdio};
use std::{env, thread};

use crate::support::{PATIENCE, thread_name};

const IS_CHILD: &str = "SHARDWHEEL_TEST_CHILD";
/// Shows that the child found the test and came to its end.
const FINISHED: &str = "the isolated case has finished";

/// Runs the calling test again in a child process, where alone `case` is called.
pub fn isolated(case: impl FnOnce()) {
    isolated_with(&[], case);
}

/// As [`isolated`], with more environment variables.
pub fn isolated_with(variables: &[(&str, &str)], case: impl FnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        case();
        return println!("{FINISHED}");
    }
    let (mut reader, writer) = std::io::pipe().unwrap();
    // The harness names each test's thread after the test.
    let mut child = Command::new(env::current_exe().unwrap())
        .args([&thread_name(), "--exact", "--nocapture"])
        .env(IS_CHILD, "1")
        .envs(variables.iter().copied())
        .stdin(Stdio::null())
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let (sender, receiver) = std::sync::mpsc::channel();
    thread::spawn(move || {
        let mut output = String::new();
        reader.read_to_string(&mut output).unwrap();
        sender.send(output)
    });
    let output = receiver.recv_timeout(2 * PATIENCE).unwrap_or_else(|_| {
        child.kill().unwrap();
        "the child hung".to_owned()
    });
    let status = child.wait().unwrap();
    print!("{output}");
    assert!(status.success() && output.contains(FINISHED), "{status}");
}

/// Runs `case` in a fork of this process, which has only the calling thread.
#[cfg(unix)]
pub fn forked(case: impl FnOnce()) {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    // SAFETY: callers are isolated, and keep their other threads idle, so no lock is held.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "{}", std::io::Error::last_os_error());
    if pid == 0 {
        // SAFETY: it has no preconditions. The signal ends a fork that hangs.
        unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
        let failed = catch_unwind(AssertUnwindSafe(case)).is_err();
        // SAFETY: it has no preconditions, and keeps the fork from returning to the harness.
        unsafe { libc::_exit(failed.into()) };
    }
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    assert_eq!(unsafe { libc::waitpid(pid, &raw mut status, 0) }, pid);
    assert_eq!(status, 0, "the fork failed");
}
