//! Which timer an adapter uses when it is given none.

#[cfg(feature = "tokio")]
pub(crate) use shardwheel_tokio::with_default_timer;

#[cfg(not(feature = "tokio"))]
pub(crate) fn with_default_timer<T>(make: impl Fn(&shardwheel::Timer) -> T) -> T {
    shardwheel::Timer::with_current(make)
}
