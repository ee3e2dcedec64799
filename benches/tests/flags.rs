//! `compare` as a user runs it.

use std::path::Path;
use std::process::{Command, Output};

fn compare(out: &Path, flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_compare"));
    command
        .env("PATH", "")
        .arg("--out")
        .arg(out)
        .args(flags.split(' '))
        .output()
        .unwrap()
}

#[test]
fn a_bad_flag_gets_a_message_that_says_what_is_wrong() {
    let out = tempfile::tempdir().unwrap();
    for (flags, expected) in [
        ("--rate 0", ["--rate", "1..=100000000"]),
        ("--rate fast", ["--rate", "fast"]),
        ("--threads 0", ["--threads", "1..=1024"]),
        ("--cancelled 90", ["--cancelled", "from 0 to 1"]),
        ("--cancelled -0.5", ["--cancelled", "from 0 to 1"]),
        ("--cancelled NaN", ["--cancelled", "from 0 to 1"]),
        (
            "--delay 5s..1s",
            ["--delay", "shorter delay must come first"],
        ),
        ("--delay 10", ["--delay", "unit"]),
        ("--tick 1ns", ["--tick", "from 1µs"]),
        ("--task-cost 1min", ["--task-cost", "to 1s"]),
        ("--workload chrun", ["--workload", "churn"]),
        (
            "--rate 100000000 --duration 1min",
            ["--rate", "the most is"],
        ),
        (
            "--workload handoff --subject delay-queue",
            ["subjects", "workloads"],
        ),
        ("--workload churn --subject go", ["Skipped go", "PATH"]),
    ] {
        let output = compare(out.path(), flags);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success(), "{flags} was accepted");
        assert!(
            expected.iter().all(|part| message.contains(part)),
            "{flags}: {message}"
        );
        assert!(!message.contains("panicked"), "{flags}: {message}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_users_load_gives_every_report_and_skips_an_absent_toolchain() {
    let out = tempfile::tempdir().unwrap();
    let output = compare(
        out.path(),
        "--quick --subject shardwheel,shardwheel-sleep,jdk --threads 2 --rate 2000 \
         --delay 1ms..5ms --cancelled 0 --tick 100us --task-cost 10us",
    );
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let read = |file: &str| std::fs::read_to_string(out.path().join(file)).unwrap();

    assert!(read("report.md").contains("Skipped jdk"));
    assert!(read("report.html").contains(read("plots/load-2t-lateness.svg").as_str()));
    let report: serde_json::Value = serde_json::from_str(&read("report.json")).unwrap();
    for (index, subject) in ["shardwheel", "shardwheel-sleep"].into_iter().enumerate() {
        assert_eq!(report["cells"][index]["subject"], subject);
        assert!(read("lateness.hlog").contains(&format!("Tag=load-2t-{subject},")));
        for latency in ["lateness", "schedule"] {
            let distribution = read(&format!("hgrm/load-2t-{subject}-{latency}.hgrm"));
            assert!(distribution.ends_with(" 200]\n"), "{distribution}");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn whole_programs_bring_their_baseline_and_count_every_call_and_beat() {
    let out = tempfile::tempdir().unwrap();
    let output = compare(
        out.path(),
        "--quick --workload paced,rpc,connections,heartbeats --subject shardwheel-sleep",
    );
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let read = |file: &str| std::fs::read_to_string(out.path().join(file)).unwrap();

    let programs = read("tables/programs.md");
    for row in [
        "paced, net",
        "rpc, net",
        "rpc, 2 threads, net",
        "connections, net",
        "heartbeats",
    ] {
        assert!(programs.contains(row), "{programs}");
    }
    // A quick run has 20 ms of 25 µs requests, and 1,000 tasks that beat twice.
    assert!(read("hgrm/paced-1t-no-timer-replace.hgrm").ends_with(" 800]\n"));
    assert!(read("hgrm/heartbeats-2t-shardwheel-sleep-lateness.hgrm").ends_with(" 2000]\n"));
}
