//! Running a test in a process of its own.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use super::{PATIENCE, thread_name};

const IS_CHILD: &str = "SHARDWHEEL_TEST_CHILD";
/// Shows that the child found the test and came to its end.
const FINISHED: &str = "the isolated case has finished";

/// Runs the calling test again in a child process, where alone `case` is called.
pub fn isolated(case: impl FnOnce()) {
    isolated_with(&[], case);
}

/// As [`isolated`], with more environment variables.
pub fn isolated_with(variables: &[(&str, &str)], case: impl FnOnce()) {
    with_child(variables, case, |_| ());
}

/// As [`isolated_with`]. Meanwhile this process calls `in_parent`, and then closes the child's input.
pub fn with_child(
    variables: &[(&str, &str)],
    case: impl FnOnce(),
    in_parent: impl FnOnce(&mut Child),
) {
    if env::var_os(IS_CHILD).is_some() {
        case();
        return println!("{FINISHED}");
    }
    // A program that runs under an emulator cannot start another without it.
    let emulator = env::var_os("SHARDWHEEL_TEST_EMULATOR");
    let mut command = emulator
        .into_iter()
        .chain([env::current_exe().unwrap().into()]);
    // The harness names each test's thread after the test.
    let mut child = Command::new(command.next().unwrap())
        .args(command)
        .args([
            &thread_name(),
            "--exact",
            "--include-ignored",
            "--nocapture",
        ])
        .env(IS_CHILD, "1")
        .envs(variables.iter().copied())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let parent_passed = catch_unwind(AssertUnwindSafe(|| in_parent(&mut child))).is_ok();
    drop(child.stdin.take());

    let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
    let (sender, receiver) = std::sync::mpsc::channel();
    let errors = thread::spawn(|| read_all(stderr));
    thread::spawn(move || sender.send(read_all(stdout) + &errors.join().unwrap()));
    let output = parent_passed.then(|| receiver.recv_timeout(2 * PATIENCE).ok());
    let output = output.flatten().unwrap_or_else(|| {
        child.kill().unwrap();
        receiver.recv_timeout(PATIENCE).unwrap_or_default() + "the child was killed"
    });
    let status = child.wait().unwrap();
    print!("{output}");
    let child_passed = status.success() && output.contains(FINISHED);
    assert!(parent_passed && child_passed, "{status}");
}

fn read_all(mut pipe: impl Read) -> String {
    let mut text = String::new();
    pipe.read_to_string(&mut text).unwrap();
    text
}

/// Runs `case` in a fork of this process, which has only the calling thread.
#[cfg(unix)]
pub fn forked(case: impl FnOnce()) {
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
