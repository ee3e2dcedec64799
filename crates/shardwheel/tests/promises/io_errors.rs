//! `?` on a refused task, in a function that returns `io::Result`.

use std::io::{self, ErrorKind};

use shardwheel::{Engine, Repeat, ScheduleError, ScheduleErrorKind, Timer};

use crate::support::*;

#[test]
fn a_refusal_becomes_an_io_error_that_keeps_its_reason_and_drops_its_task() {
    let (sim, drops) = (Sim::with(Engine::builder().max_pending(1)), Counter::new());
    let repeat = |timer: &Timer, period| -> io::Result<()> {
        let task = forever(holding(drops.token(), || ()));
        timer.repeat(Repeat::fixed_rate(period), task)?;
        Ok(())
    };
    let check = |outcome: io::Result<()>, kind, reason, word| {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_mentions(error.to_string(), &[word]);
        assert_eq!(
            error.downcast::<ScheduleError<()>>().unwrap().kind(),
            reason
        );
    };
    use ScheduleErrorKind::{Full, InvalidRepeat, ShutDown};
    let timer = sim.timer.clone();
    check(
        repeat(&timer, ZERO),
        ErrorKind::InvalidInput,
        InvalidRepeat,
        "period",
    );
    repeat(&timer, HOUR).unwrap();
    check(
        repeat(&timer, HOUR),
        ErrorKind::QuotaExceeded,
        Full,
        "`max_pending` is 1",
    );
    assert_eq!(drops.count(), 2);
    drop(sim);
    check(
        repeat(&timer, HOUR),
        ErrorKind::Other,
        ShutDown,
        "shut down",
    );
}
