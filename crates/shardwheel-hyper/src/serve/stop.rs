//! Telling every connection that the server is stopping.

use std::pin::Pin;
use std::sync::OnceLock;
use std::task::Context;

use tokio_util::sync::CancellationToken;

/// Polling a token takes a lock that all connections share. So each polls it once, to be woken, and
/// from then on reads a flag that nobody writes until the end.
#[derive(Default)]
pub(super) struct Stop {
    is_raised: OnceLock<()>,
    token: CancellationToken,
}

impl Stop {
    pub(super) fn raise(&self) {
        _ = self.is_raised.set(());
        self.token.cancel();
    }

    pub(super) fn raised(&self) -> impl Future<Output = ()> + Send {
        self.token.cancelled()
    }

    /// `raised` must come from [`Self::raised`].
    pub(super) fn watch<'a>(
        &'a self,
        raised: Pin<&'a mut (dyn Future<Output = ()> + Send)>,
    ) -> StopWatcher<'a> {
        StopWatcher {
            stop: self,
            unpolled: Some(raised),
        }
    }
}

/// One connection's view of the [`Stop`]. Only that connection's own task may use it.
pub(super) struct StopWatcher<'a> {
    stop: &'a Stop,
    unpolled: Option<Pin<&'a mut (dyn Future<Output = ()> + Send)>>,
}

impl StopWatcher<'_> {
    /// If it is not raised yet, the task is woken when it is.
    pub(super) fn is_raised(&mut self, cx: &mut Context<'_>) -> bool {
        if let Some(raised) = self.unpolled.take() {
            _ = raised.poll(cx);
        }
        self.stop.is_raised.get().is_some()
    }
}
