//! What must not compile.
//!
//! Each case is one program, built twice: with the `good` text in its gap it must compile, and with
//! the `bad` text it must not. So it cannot fail for some other reason. Nightly also checks the
//! error's code.

macro_rules! case {
    ($name:ident, $error:literal, $before:literal, good $good:literal, bad $bad:literal, $after:literal) => {
        #[doc = concat!("```no_run\n", prelude!(), $before, $good, $after, "\n```")]
        #[doc = concat!("```compile_fail,", $error, "\n", prelude!(), $before, $bad, $after, "\n```")]
        mod $name {}
    };
}

macro_rules! prelude {
    () => {
        "#![deny(unused_must_use)]
use std::{cell::*, marker::*, ops::ControlFlow::Break, rc::Rc, sync::*, time::*};
use shardwheel::*;
const PLAN: Repeat = Repeat::fixed_rate(Duration::MAX);
fn is_send<T: Send>() {}
fn is_sync<T: Sync>() {}
fn is_clone<T: Clone>() {}
fn is_unpin<T: Unpin>() {}
"
    };
}

// Tasks run on other threads.
case! { task_is_send, "E0277",
    "let it = ", good "Arc", bad "Rc",
    "::new(0); let _ = global().schedule(Duration::MAX, move || drop(it));"
}
case! { task_at_is_send, "E0277",
    "let it = ", good "Arc", bad "Rc",
    "::new(0); let _ = global().schedule_at(Instant::now(), move || drop(it));"
}
case! { repeat_is_send, "E0277",
    "let it = ", good "Arc", bad "Rc",
    "::new(0); let _ = global().repeat(PLAN, move || Break(drop(it.clone())));"
}
case! { executor_is_sync, "E0277",
    "let it = ", good "Mutex", bad "RefCell",
    "::new(0); let _ = Engine::builder().executor(move |_| drop(&it));"
}

// They outlive their callers.
case! { task_is_static, "E0373",
    "let it = 0; let _ = global().schedule(Duration::MAX, ", good "move", bad "", "|| drop(&it));"
}
case! { task_at_is_static, "E0373",
    "let it = 0; let _ = global().schedule_at(Instant::now(), ", good "move", bad "",
    "|| drop(&it));"
}
case! { repeat_is_static, "E0373",
    "let it = 0; let _ = global().repeat(PLAN, ", good "move", bad "", "|| Break(drop(&it)));"
}

// Nothing is used up twice.
case! { repeat_keeps_what_it_owns, "E0507",
    "let it = String::new(); let _ = global().repeat(PLAN, move || Break(drop(", good "it.clone()", bad "it",
    ")));"
}
case! { job_runs_once, "E0382",
    "fn run(job: Job, other: Job) { job.run(); ", good "other", bad "job", ".run(); }"
}

// An error and an unfired task are `Sync` whatever their closure, so sharing one must not reach it.
case! { error_hides_its_task, "E0507",
    "fn task<F>(it: ", good "", bad "&", "ScheduleError<F>) -> F { it.into_task() }"
}
case! { unfired_hides_its_task, "E0507",
    "fn run(it: ", good "", bad "&", "Unfired) { it.run() }"
}

// Each holds the one `HELD` of its entry.
case! { handle_is_unique, "E0277",
    "is_clone::<", good "TimerId", bad "TimerHandle", ">();"
}
case! { sleep_is_unique, "E0277",
    "is_clone::<", good "Timer", bad "Sleep", ">();"
}

// A container has no marker trait that its contents lack.
case! { error_is_as_send_as_its_task, "E0277",
    "is_send::<ScheduleError<", good "Arc", bad "Rc", "<()>>>();"
}
case! { queue_is_as_send_as_its_values, "E0277",
    "is_send::<DelayQueue<", good "Arc", bad "Rc", "<()>>>();"
}
case! { wheel_is_as_sync_as_its_values, "E0277",
    "is_sync::<Wheel<", good "Mutex", bad "Cell", "<()>>>();"
}
case! { timeout_is_as_unpin_as_its_future, "E0277",
    "is_unpin::<Timeout<", good "()", bad "PhantomPinned", ">>();"
}

// Discarding one of these would silently cancel its timer.
case! { guard_must_be_used, "",
    "fn guard(it: TimerHandle) { ", good "let _kept = ", bad "", "it.cancel_on_drop(); }"
}
case! { sleep_must_be_used, "",
    "", good "let _kept = ", bad "", "sleep(Duration::MAX);"
}
case! { job_must_be_used, "",
    "fn take(next: fn() -> Job) { ", good "let _kept = ", bad "", "next(); }"
}
