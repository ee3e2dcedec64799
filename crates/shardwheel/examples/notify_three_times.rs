//! Notifies at once, then 2 s after each notification ends, three times in all, and shuts down.
//!
//! ```text
//! cargo run --example notify_three_times
//! ```

use std::error::Error;
use std::ops::ControlFlow;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use shardwheel::{Engine, Repeat};

const PAUSE: Duration = Duration::from_secs(2);

fn main() -> Result<(), Box<dyn Error>> {
    let engine = Engine::new()?;
    let start = Instant::now();
    let (sender, receiver) = mpsc::channel();

    // A fixed delay counts from the end of each run. A fixed rate would count from its start.
    let plan = Repeat::fixed_delay(PAUSE)
        .first_after(Duration::ZERO)
        .times(3);
    engine.timer().repeat(plan, move || {
        let began = start.elapsed();
        println!("{:.1} s: notifying", began.as_secs_f64());
        // The notification takes a while. A task may block: it holds up no other timer.
        thread::sleep(Duration::from_millis(300));
        match sender.send(began..start.elapsed()) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    })?;

    // The engine drops the task after its last run, and that closes the channel.
    let mut runs = Vec::new();
    loop {
        match receiver.recv_timeout(Duration::from_secs(30)) {
            Err(RecvTimeoutError::Disconnected) => break,
            run => runs.push(run?),
        }
        assert!(runs.len() <= 3, "too many notifications: {runs:?}");
    }
    let report = engine.shutdown();

    assert_eq!(runs.len(), 3, "too few notifications: {runs:?}");
    for pair in runs.windows(2) {
        assert!(pair[1].start >= pair[0].end + PAUSE, "too soon: {pair:?}");
    }
    assert!(report.unfired.is_empty(), "left over: {report:?}");
    println!("ok");
    Ok(())
}
