//! Keeping a user's panic from unwinding through the engine.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Shared, ThreadContext};
use crate::metrics::Event;
use crate::sync::Arc;

pub(crate) type Panic = Box<dyn Any + Send>;
pub(crate) type OnPanic = dyn Fn(Panic) + Send + Sync;

impl Shared {
    /// Gives a caught panic to the user's handler, on this thread.
    pub(crate) fn report(&self, panic: Panic) {
        match self.on_panic.as_ref().and_then(std::sync::Weak::upgrade) {
            Some(on_panic) => {
                catch_unwind(AssertUnwindSafe(|| on_panic(panic))).unwrap_or_else(discard);
            }
            None => discard(panic),
        }
    }
}

/// Runs user code. A panic is counted, and goes to `report`.
#[inline]
pub(crate) fn contain<R>(
    shared: &Arc<Shared>,
    report: &mut impl FnMut(Panic),
    user_code: impl FnOnce() -> R,
) -> Option<R> {
    let caught = catch_unwind(AssertUnwindSafe(user_code)).map_err(|panic| {
        ThreadContext::enter(shared).count(Event::Panicked);
        report(panic);
    });
    caught.ok()
}

/// Drops a panic's payload, whose destructor may panic in turn. An endless chain is cut and leaked.
pub(crate) fn discard(mut panic: Panic) {
    const LONGEST_CHAIN: u32 = 8;
    for _ in 0..LONGEST_CHAIN {
        match catch_unwind(AssertUnwindSafe(|| drop(panic))) {
            Ok(()) => return,
            Err(another) => panic = another,
        }
    }
    std::mem::forget(panic);
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::panic::resume_unwind;
    use std::sync::mpsc::{self, Sender, TryRecvError};

    use super::*;

    /// Its destructor panics with another, this many more times.
    struct Chain(u32, Sender<u32>);

    impl Drop for Chain {
        fn drop(&mut self) {
            self.1.send(self.0).unwrap();
            if let Some(left) = self.0.checked_sub(1) {
                resume_unwind(Box::new(Self(left, self.1.clone())));
            }
        }
    }

    #[test]
    fn a_short_chain_of_payloads_is_dropped_whole() {
        let (sender, dropped) = mpsc::channel();
        discard(Box::new(Chain(2, sender)));
        assert_eq!(Vec::from_iter(dropped.try_iter()), [2, 1, 0]);
        assert_eq!(dropped.try_recv(), Err(TryRecvError::Disconnected));
    }

    #[test]
    fn an_endless_chain_is_cut() {
        thread_local!(static DROPS: Cell<u32> = const { Cell::new(0) });
        struct Endless;
        impl Drop for Endless {
            fn drop(&mut self) {
                DROPS.set(DROPS.get() + 1);
                resume_unwind(Box::new(Self));
            }
        }
        discard(Box::new(Endless));
        assert_eq!(DROPS.get(), 8);
    }
}
