//! Single calls, timed on the caller's thread, for comparing a change with criterion's baseline.
//! `cargo compare` counts the workers' time too, and gives the published figures.

mod calls;
mod closures;
mod collections;
mod futures;

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};

/// Long enough that no timer comes due during a bench.
const TIMEOUT: Duration = Duration::from_secs(300);

fn all(criterion: &mut Criterion) {
    let calls = &mut calls::Calls::new(criterion);
    closures::on_an_engine(calls);
    closures::on_a_port(calls);
    futures::of_the_core(calls);
    futures::on_tokio(calls);
    collections::wheel(calls);
    collections::core_queue(calls);
    collections::tokio_queue(calls);
}

criterion_group! {
    name = operations;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    targets = all
}
criterion_main!(operations);
