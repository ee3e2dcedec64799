//! Shared by the tests that need a process to themselves.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const IN_CHILD: &str = "SHARDWHEEL_TEST_IN_CHILD";

/// How long anything may take. It only has to tell late from never.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Runs the calling test again in a child process, where this calls `in_child`. Here it calls
/// `in_parent`, closes the child's input, and requires the child to pass.
pub fn with_child(in_child: impl FnOnce(), in_parent: impl FnOnce(&mut Child)) {
    if std::env::var_os(IN_CHILD).is_some() {
        return in_child();
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args([&test, "--exact", "--include-ignored", "--nocapture"])
        .env(IN_CHILD, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| in_parent(&mut child)));
    if outcome.is_err() {
        child.kill().unwrap();
    }
    let output = child.wait_with_output().unwrap();
    let [said, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    print!("{said}{errors}");
    assert!(
        outcome.is_ok() && output.status.success(),
        "{}",
        output.status
    );
    assert!(said.contains(" 1 passed"), "the child ran no test");
}
