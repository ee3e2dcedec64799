//! Times one call, apart from the calls that prepare for it and clean up after it.

use std::future::poll_fn;
use std::hint::black_box;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use criterion::Criterion;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{unconstrained, yield_now};

/// Calls between two readings of the clock, and between two turns of the runtime.
const BATCH: u64 = 250;

pub struct Calls<'a> {
    criterion: &'a mut Criterion,
    pub runtime: Runtime,
}

impl<'a> Calls<'a> {
    pub fn new(criterion: &'a mut Criterion) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        Calls { criterion, runtime }
    }

    /// Times `call`, which gets what `prepare` made. Its result is dropped outside the timing.
    pub fn time<Input, Output>(
        &mut self,
        name: &str,
        mut prepare: impl FnMut(&mut Context<'_>) -> Input,
        mut call: impl FnMut(Input, &mut Context<'_>) -> Output,
    ) {
        self.time_with(
            name,
            &mut (),
            |(), cx| prepare(cx),
            |(), input, cx| call(input, cx),
            |(), _output| (),
        );
    }

    /// The same for calls on `state`, with `undo` to put it back as it was.
    pub fn time_with<State, Input, Output>(
        &mut self,
        name: &str,
        state: &mut State,
        mut prepare: impl FnMut(&mut State, &mut Context<'_>) -> Input,
        mut call: impl FnMut(&mut State, Input, &mut Context<'_>) -> Output,
        mut undo: impl FnMut(&mut State, Output),
    ) {
        let mut batch = |size: u64, cx: &mut Context<'_>| {
            let mut inputs: Vec<_> = (0..size).map(|_| prepare(state, cx)).collect();
            let mut outputs = Vec::with_capacity(inputs.len());
            let started = Instant::now();
            for input in inputs.drain(..) {
                outputs.push(call(state, input, cx));
            }
            let took = started.elapsed();
            for output in black_box(outputs) {
                undo(state, output);
            }
            took
        };
        let mut batches = async |calls: u64| {
            let mut took = Duration::ZERO;
            for done in (0..calls).step_by(BATCH as usize) {
                took += poll_fn(|cx| Poll::Ready(batch(BATCH.min(calls - done), cx))).await;
                yield_now().await;
            }
            took
        };
        self.criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|calls| self.runtime.block_on(unconstrained(batches(calls))));
        });
    }
}
