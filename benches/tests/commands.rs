//! The commands, run as a user runs them, on a machine without Java.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use shardwheel_benches::catalog::{Subject, Workload};
use shardwheel_benches::results::Results;
use shardwheel_benches::saved;

fn run(folder: &Path, arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_compare"))
        .args(arguments.split(' '))
        .current_dir(folder)
        .env("PATH", folder)
        .output()
        .unwrap()
}

/// Returns the standard output.
fn succeed(folder: &Path, arguments: &str) -> String {
    let output = run(folder, arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn assert_refused(folder: &Path, arguments: &str, cause: &str) {
    let output = run(folder, arguments);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success(), "{arguments} was accepted");
    assert!(errors.contains(cause), "{errors}");
}

#[test]
fn a_results_file_is_added_to_and_replaced_by_workload() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let runs = |workload| {
        let results: Results = saved::load(&folder.join("target/compare.json")).unwrap();
        let values = results.values.iter();
        values
            .filter(|((case, _), subject, _)| {
                case.workload == workload && *subject == Subject::Closures
            })
            .count()
    };
    succeed(folder, "--quick --add -w repeat,cancel-by-id");
    succeed(folder, "--quick --add -w repeat -r 2");
    assert_eq!((runs(Workload::Repeat), runs(Workload::CancelById)), (3, 1));
    succeed(folder, "--quick --replace -w repeat -r 2");
    assert_eq!((runs(Workload::Repeat), runs(Workload::CancelById)), (2, 1));

    succeed(folder, "--quick -w repeat");
    assert_refused(
        folder,
        "--quick -d 20ms --replace -w repeat",
        "another setting",
    );
    assert_eq!((runs(Workload::Repeat), runs(Workload::CancelById)), (2, 1));
}

#[test]
fn latency_takes_a_load_and_names_the_peers_that_it_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let load = "--rate 500 --live 1000 --tick 100ms -d 200ms";
    let printed = succeed(
        folder.path(),
        &format!("latency --quick -w slow-task,slow-task {load}"),
    );
    assert!(printed.contains("Left out: Netty, JDK."), "{printed}");

    assert_eq!(printed.matches("closures").count(), 1, "{printed}");
    let line = printed.lines().find(|line| line.contains("closures"));
    let cells: Vec<_> = line.unwrap().split('|').map(str::trim).collect();
    assert_eq!(cells[3], "100");
    // Timers wait for their tick, so load can only make this larger.
    let median_ms: f64 = cells[4].parse().unwrap();
    assert!(median_ms > 10.0, "{printed}");

    let files = fs::read_dir(folder.path().join("target/latency")).unwrap();
    let mut names: Vec<_> = files.map(|file| file.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(
        names,
        ["slow-task-closures.hgrm", "slow-task.hlog", "slow-task.svg"]
    );
}

#[test]
fn latency_refuses_what_it_cannot_run_and_says_why() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, cause) in [
        ("-s netty", "Netty needs JDK 17"),
        ("-w slow-task -s tokio", "none of these subjects"),
        ("-s closures --tick 1ns", "must be within 1µs..=1s"),
        ("-w sparse -s closures,wheel", "can run none of these"),
        ("-s closures --live 0", "at least one live timer"),
        ("-s closures --out /dev/null", "cannot make the folder"),
        ("-s closures --rate 20000000 -d 2s", "lower the rate"),
        ("-s closures --rate 1 --live 1000", "raise the rate"),
    ] {
        let arguments = format!("latency --quick {arguments}");
        assert_refused(folder.path(), &arguments, cause);
    }
}
