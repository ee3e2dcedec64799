//! Keeping a user's panic from unwinding through the engine.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::hub::{Event, Hub};
use crate::local::Local;
use crate::sync::Arc;

pub(crate) type Panic = Box<dyn Any + Send>;

/// Runs user code. A panic is counted, and goes to `report`.
#[inline]
pub(crate) fn contain<R>(
    hub: &Arc<Hub>,
    report: &mut impl FnMut(Panic),
    user_code: impl FnOnce() -> R,
) -> Option<R> {
    let caught = catch_unwind(AssertUnwindSafe(user_code)).map_err(|panic| {
        Local::enter(hub).tally.add(Event::Panicked);
        report(panic);
    });
    caught.ok()
}

/// Drops a panic's payload, whose destructor may panic in turn.
pub(crate) fn discard(panic: Panic) {
    if let Err(another) = catch_unwind(AssertUnwindSafe(|| drop(panic))) {
        std::mem::forget(another);
    }
}
