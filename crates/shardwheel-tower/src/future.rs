//! Racing a response against its deadline.

use std::pin::Pin;
use std::task::{Context, Poll};

use shardwheel::TimeoutSleep;
use tower::BoxError;
use tower::timeout::error::Elapsed;

pin_project_lite::pin_project! {
    /// The response of a [`Timeout`](crate::Timeout), which lists its errors.
    ///
    /// Dropping it cancels its timer.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct ResponseFuture<F> {
        #[pin]
        response: F,
        sleep: Option<TimeoutSleep>,
    }
}

impl<F> ResponseFuture<F> {
    pub(crate) fn new(response: F, sleep: Option<TimeoutSleep>) -> Self {
        Self { response, sleep }
    }
}

impl<F, Response, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match (this.response.poll(cx), this.sleep) {
            (Poll::Pending, Some(sleep)) => sleep.poll_elapsed(cx).map(|outcome| match outcome {
                Ok(()) => Err(Elapsed::new().into()),
                Err(shut_down) => Err(shut_down.into()),
            }),
            (response, _) => response.map_err(Into::into),
        }
    }
}
