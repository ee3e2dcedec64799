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
    "let value = ", good "Arc", bad "Rc",
    "::new(0); let _ = global().schedule(Duration::MAX, move || drop(value));"
}
case! { task_at_is_send, "E0277",
    "let value = ", good "Arc", bad "Rc",
    "::new(0); let _ = global().schedule_at(Instant::now(), move || drop(value));"
}
case! { repeat_is_send, "E0277",
    "let value = ", good "Arc", bad "Rc",
    "::new(0); let _ = global().repeat(PLAN, move || Break(drop(value.clone())));"
}
case! { executor_is_sync, "E0277",
    "let value = ", good "Mutex", bad "RefCell",
    "::new(0); let _ = Engine::builder().executor(move |_| drop(&value));"
}

// Tasks outlive the functions that schedule them, so they cannot borrow.
case! { task_is_static, "E0373",
    "let value = 0; let _ = global().schedule(Duration::MAX, ", good "move", bad "", "|| drop(&value));"
}
case! { task_at_is_static, "E0373",
    "let value = 0; let _ = global().schedule_at(Instant::now(), ", good "move", bad "",
    "|| drop(&value));"
}
case! { repeat_is_static, "E0373",
    "let value = 0; let _ = global().repeat(PLAN, ", good "move", bad "", "|| Break(drop(&value)));"
}

// A repeat runs many times, so it cannot give away what it owns. A job runs only once.
case! { repeat_keeps_what_it_owns, "E0507",
    "let value = String::new(); let _ = global().repeat(PLAN, move || Break(drop(", good "value.clone()", bad "value",
    ")));"
}
case! { job_runs_once, "E0382",
    "fn run(job: Job, other: Job) { job.run(); ", good "other", bad "job", ".run(); }"
}

// An error and an unfired task are `Sync` even if their closure is not. That is sound only while a
// shared reference gives no access to the closure.
case! { error_hides_its_task, "E0507",
    "fn task<F>(error: ", good "", bad "&", "ScheduleError<F>) -> F { error.into_task() }"
}
case! { unfired_hides_its_task, "E0507",
    "fn run(unfired: ", good "", bad "&", "Unfired) { unfired.run() }"
}

// An entry has one `HELD` flag, so the handle or sleep that owns the flag cannot be cloned.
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
    "fn guard(handle: TimerHandle) { ", good "let _kept = ", bad "", "handle.cancel_on_drop(); }"
}
case! { sleep_must_be_used, "",
    "", good "let _kept = ", bad "", "sleep(Duration::MAX);"
}
case! { job_must_be_used, "",
    "fn take(next: fn() -> Job) { ", good "let _kept = ", bad "", "next(); }"
}
