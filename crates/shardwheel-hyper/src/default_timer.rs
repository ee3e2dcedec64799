//! Which timer an adapter uses when it is given none.

use shardwheel::Timer;

/// Lends `make` the [default timer](crate#the-default-timer).
#[inline]
pub(crate) fn with_default_timer<T>(make: impl Fn(&Timer) -> T) -> T {
    #[cfg(feature = "tokio")]
    if !Timer::is_entered() {
        if let Some(made) = shardwheel_tokio::with_timer(&make) {
            return made;
        }
    }
    Timer::with_current(make)
}
