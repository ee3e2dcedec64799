//! Compares `shardwheel_hyper::serve`, with its default limits, with `axum::serve`. It needs Linux and wrk.
//!
//! ```text
//! cargo run --release -p shardwheel-serve-bench [-- --quick]
//! ```
//!
//! Each server is a fresh process with one worker, and answers `hello` over HTTP/1.1 on loopback. They
//! take turns, and the table has the median and the quartiles of the rounds. The machine drifts by more
//! than the servers differ, so the ratio of their CPU is taken within each round. `--quick`
//! only shows that it works.

mod measure;
mod server;

use std::env;
use std::error::Error;
use std::process::ExitCode;

use server::{Kind, Server};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 45;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments[..] {
        [] => compare(ROUNDS),
        ["--quick"] => compare(1),
        ["--serve", name] => match Kind::ALL.into_iter().find(|kind| kind.name() == name) {
            Some(kind) => server::run(kind),
            None => Err(format!("no server is called {name}").into()),
        },
        _ => Err("usage: shardwheel-serve-bench [--quick]".into()),
    };
    if let Err(error) = outcome {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

struct Row {
    kind: Kind,
    micros_per_request: Vec<f64>,
    kib_per_connection: Vec<f64>,
}

fn compare(rounds: usize) -> Result<()> {
    let mut rows = Kind::ALL.map(|kind| Row {
        kind,
        micros_per_request: Vec::new(),
        kib_per_connection: Vec::new(),
    });
    for _ in 0..rounds {
        for row in &mut rows {
            let server = Server::start(row.kind)?;
            row.kib_per_connection
                .push(measure::kib_per_idle_connection(&server)?);
            row.micros_per_request
                .push(measure::micros_per_request(&server)?);
        }
        // So that none always goes first.
        rows.rotate_left(1);
    }
    rows.sort_by_key(|row| row.kind);
    println!(
        "| server | CPU for a request, µs | ours over this | memory for an idle connection, KiB |"
    );
    println!("|---|--:|--:|--:|");
    let ours = rows[0].micros_per_request.clone();
    for row in rows {
        let pairs = ours.iter().zip(&row.micros_per_request);
        let ratio = summary(pairs.map(|(ours, theirs)| ours / theirs).collect());
        let cpu = summary(row.micros_per_request);
        let memory = summary(row.kib_per_connection);
        println!("| {} | {cpu} | {ratio} | {memory} |", row.kind.name());
    }
    Ok(())
}

fn summary(mut figures: Vec<f64>) -> String {
    figures.sort_by(f64::total_cmp);
    let median = figures[figures.len() / 2];
    let quarter = figures.len() / 4;
    let (low, high) = (figures[quarter], figures[figures.len() - 1 - quarter]);
    format!("{median:.3} ({low:.3}-{high:.3})")
}
