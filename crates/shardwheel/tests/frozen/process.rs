//! A child process is stopped for five seconds and then continued.

use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::process::Child;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use shardwheel::{Engine, Repeat};

use crate::support::{HOUR, PATIENCE, with_child};

const STOP: Duration = Duration::from_secs(5);
const READY: &str = "the timers are armed";
/// Deadlines fall this far apart: before, during and after the stop.
const STEP: Duration = Duration::from_millis(10);
const STEPS: u32 = 600;

#[test]
fn everything_due_fires_and_nothing_early() {
    with_child(&[], keep_timers, stop_and_continue);
}

fn stop_and_continue(child: &mut Child) {
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), READY);
    let (pid, mut status) = (child.id() as libc::pid_t, 0);
    // SAFETY: the child has not been reaped, so the id is still its own.
    unsafe {
        assert_eq!(libc::kill(pid, libc::SIGSTOP), 0);
        assert_eq!(libc::waitpid(pid, &mut status, libc::WUNTRACED), pid);
        assert!(libc::WIFSTOPPED(status));
        thread::sleep(STOP);
        assert_eq!(libc::kill(pid, libc::SIGCONT), 0);
    }
}

fn keep_timers() {
    let engine = Engine::new().unwrap();
    let (timer, start) = (engine.timer(), Instant::now());
    let (sender, endings) = mpsc::channel();
    // Reports whether `deadline` has come, when called.
    let probe = |deadline: Instant| {
        let sender = sender.clone();
        move || sender.send(Instant::now() >= deadline).unwrap()
    };

    let far = timer.schedule(HOUR, || ()).unwrap();
    let deadlines = (1..=STEPS).map(|step| start + step * STEP);
    for deadline in deadlines.clone() {
        timer.schedule_at(deadline, probe(deadline)).unwrap();
    }
    let mut runs = Vec::from_iter(deadlines.clone().map(probe)).into_iter();
    let run = move || {
        runs.next().unwrap()();
        ControlFlow::Continue(())
    };
    timer
        .repeat(Repeat::fixed_rate(STEP).times(STEPS.into()), run)
        .unwrap();

    let sleeps = Vec::from_iter(deadlines.map(|at| (timer.sleep_until(at), probe(at))));
    thread::spawn(|| {
        for (sleep, probe) in sleeps {
            futures::executor::block_on(sleep);
            probe();
        }
    });

    // A thread this busy reads the cheap clock, which must notice the stop.
    let stay_busy = |until: &dyn Fn() -> bool| {
        while !until() {
            let earliest = Instant::now() + HOUR;
            assert!(timer.sleep(HOUR).deadline() >= earliest);
        }
    };
    // The parent closes this process's input once it has continued it.
    let input = thread::spawn(|| std::io::stdin().read_line(&mut String::new()));
    stay_busy(&|| start.elapsed() > 5 * STEP);
    eprintln!("{READY}");
    stay_busy(&|| input.is_finished());

    for _ in 0..3 * STEPS {
        assert_eq!(endings.recv_timeout(PATIENCE), Ok(true), "on time or late");
    }
    assert!(far.is_pending());
    assert_eq!(timer.stats().fired, u64::from(2 * STEPS));
}
