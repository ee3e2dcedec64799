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
                if let Err(from_handler) = catch_unwind(AssertUnwindSafe(|| on_panic(panic))) {
                    discard(from_handler);
                }
            }
            None => discard(panic),
        }
    }
}

/// Runs user code. If it panics, the panic is counted and goes to `report`, and the result is
/// `None`.
#[inline]
pub(crate) fn contain<R>(
    shared: &Arc<Shared>,
    report: &mut impl FnMut(Panic),
    user_code: impl FnOnce() -> R,
) -> Option<R> {
    match catch_unwind(AssertUnwindSafe(user_code)) {
        Ok(result) => Some(result),
        Err(panic) => {
            ThreadContext::enter(shared).count(Event::Panicked);
            report(panic);
            None
        }
    }
}

/// Drops a panic's payload, whose destructor may panic in turn. An endless chain is cut and leaked.
pub(crate) fn discard(mut panic: Panic) {
    const MAX_CHAIN: u32 = 8;
    for _ in 0..MAX_CHAIN {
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

    /// A payload whose destructor panics with another such payload.
    struct Chain {
        panics_left: u32,
        dropped: Sender<u32>,
    }

    impl Drop for Chain {
        fn drop(&mut self) {
            self.dropped.send(self.panics_left).unwrap();
            if let Some(panics_left) = self.panics_left.checked_sub(1) {
                let dropped = self.dropped.clone();
                resume_unwind(Box::new(Self {
                    panics_left,
                    dropped,
                }));
            }
        }
    }

    #[test]
    fn a_short_chain_of_payloads_is_dropped_whole() {
        let (sender, dropped) = mpsc::channel();
        discard(Box::new(Chain {
            panics_left: 2,
            dropped: sender,
        }));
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
