//! The last step of every timeout: making sure that what it waited for has had its chance.

use std::mem;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use tokio::task::{coop, yield_now};

/// Decides when a timeout whose deadline has passed may be reported.
///
/// Once a task has spent tokio's cooperative budget, even a ready socket or channel says `Pending`.
/// Such an answer proves nothing, so the operation is polled once more after the task has yielded.
/// It gets only one more poll, or an operation that always spends the budget would never time out.
#[derive(Debug, Default)]
pub(crate) struct LastLook {
    given: bool,
}

impl LastLook {
    /// Ready if the timeout is to be reported now. Otherwise the task will be polled again.
    ///
    /// `had_budget` is whether the task had any budget before it polled the operation.
    #[cold]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, had_budget: bool) -> Poll<()> {
        if had_budget && !coop::has_budget_remaining() {
            return self.poll_once(cx);
        }
        ready!(coop::poll_proceed(cx)).made_progress();
        Poll::Ready(())
    }

    /// Lets the runtime's other tasks run, unless the last look has been given already.
    pub(crate) fn poll_once(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if mem::replace(&mut self.given, true) {
            return Poll::Ready(());
        }
        pin!(yield_now()).poll(cx)
    }
}
