//! What the two body layers share: their settings, and the methods that set them.

use std::time::Duration;

use crate::timer::TimerChoice;

#[derive(Clone, Debug)]
pub(super) struct Limits {
    pub(super) frame: Duration,
    pub(super) total: Option<Duration>,
    pub(super) timer: TimerChoice,
}

/// Defines a layer, and the struct of the service that it makes. They are separate types, and not one
/// generic type, so that their names and their pages in the API docs are tower-http's.
macro_rules! body_layer {
    ($(#[$layer_doc:meta])* $layer:ident, $(#[$service_doc:meta])* $service:ident) => {
        $(#[$layer_doc])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $layer(Limits);

        impl $layer {
            /// Lets the body's reader wait `timeout` for each frame. [`Duration::MAX`] means no limit.
            pub const fn new(timeout: Duration) -> Self {
                Self(Limits {
                    frame: timeout,
                    total: None,
                    timer: $crate::timer::TimerChoice::DEFAULT,
                })
            }

            /// Also limits the whole body, from its first poll. That stops a sender who trickles, and
            /// cuts off a long stream too.
            pub const fn total(mut self, timeout: Duration) -> Self {
                self.0.total = Some(timeout);
                self
            }

            /// Uses `timer`'s engine, and its manual clock if it has one. It does not keep it running.
            pub fn timer(mut self, timer: Timer) -> Self {
                self.0.timer = timer.into();
                self
            }
        }

        impl<S> Layer<S> for $layer {
            type Service = $service<S>;

            fn layer(&self, inner: S) -> Self::Service {
                let limits = self.0.clone();
                $service { inner, limits }
            }
        }

        $(#[$service_doc])*
        #[derive(Clone, Debug)]
        pub struct $service<S> {
            inner: S,
            limits: Limits,
        }
    };
}

pub(super) use body_layer;
