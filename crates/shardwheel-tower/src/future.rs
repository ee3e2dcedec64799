//! Racing a response against its deadline.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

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
        let Some(sleep) = this.sleep else {
            return this.response.poll(cx).map_err(Into::into);
        };
        Poll::Ready(
            match ready!(sleep.poll_guarding(cx, |cx| this.response.poll(cx)))? {
                Some(response) => response.map_err(Into::into),
                None => Err(Elapsed::new().into()),
            },
        )
    }
}
