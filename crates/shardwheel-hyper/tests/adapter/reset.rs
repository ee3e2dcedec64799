//! Resetting a sleep.

use std::pin::Pin;
use std::ptr;
use std::task::{Context, Poll};

use futures::FutureExt;
use hyper::rt::{Sleep, Timer};

use crate::support::{SECOND, manual};

#[test]
fn reset_is_in_place_and_forgets_an_expiry_that_nobody_saw() {
    let (mut engine, timer) = manual();
    let mut sleep = timer.sleep(SECOND);
    let place: *const dyn Sleep = &*sleep;
    assert_eq!(sleep.as_mut().now_or_never(), None);
    engine.advance(2 * SECOND);

    timer.reset(&mut sleep, timer.now() + SECOND);
    assert!(ptr::addr_eq(place, &*sleep));
    assert_eq!(sleep.as_mut().now_or_never(), None);
    engine.advance(SECOND);
    assert_eq!(sleep.now_or_never(), Some(()));
}

#[test]
fn reset_replaces_a_sleep_of_another_kind() {
    struct Expired;

    impl Future for Expired {
        type Output = ();

        fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
            Poll::Ready(())
        }
    }

    impl Sleep for Expired {}

    let (mut engine, timer) = manual();
    let mut sleep: Pin<Box<dyn Sleep>> = Box::pin(Expired);
    timer.reset(&mut sleep, timer.now() + SECOND);
    assert_eq!(sleep.as_mut().now_or_never(), None);
    engine.advance(SECOND);
    assert_eq!(sleep.now_or_never(), Some(()));
}
