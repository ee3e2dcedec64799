//! What the public types implement. These checks are made by the compiler.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Debug;
use std::future::Ready;
use std::hash::Hash;
use std::io;
use std::ops::Deref;
use std::panic::UnwindSafe;

use shardwheel::*;

macro_rules! implement {
    ([$($bounds:tt)+]: $($type:ty),+ $(,)?) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

/// Neither `Sync` nor `Debug`, as many closures are not.
type Closure = Box<dyn FnOnce() + Send>;

implement!([Debug + Send + Sync + 'static]:
    Builder, Engine, Timer, TimerHandle, TimerGuard, Sleep, Interval, Timeout<Ready<u8>>,
    IdleTimeout, Wheel<u8>, DelayQueue<u8>, Expired<u8>, Stats, ShardStats, Pinning,
);
implement!([Debug + Send + 'static]:
    Port, ManualEngine, Job, Unfired, ShutdownReport, DelayQueue<Closure>, Wheel<Closure>,
);
implement!([Error + Send + Sync + 'static]:
    BuildError, SetGlobalError, ScheduleErrorKind, Elapsed, ShutDown,
    ScheduleError<Closure>, ScheduleError<Cell<u8>>,
);
implement!([Debug + Copy + Eq + Send + Sync]: ScheduleErrorKind, MissedTickBehavior, Repeat);
implement!([Debug + Copy + Eq + Hash + Send + Sync]: TimerId, Key);
implement!([Default]: MissedTickBehavior, Pinning, DelayQueue<Closure>);
implement!([Clone]: Timer);
implement!([UnwindSafe]: Wheel<Cell<u8>>, DelayQueue<Cell<u8>>);
implement!([Deref<Target = TimerHandle>]: TimerGuard);
implement!([Into<io::Error>]: Elapsed, ScheduleError<Closure>);
implement!([Future<Output = ()> + Unpin]: Sleep, IdleTimeout);
implement!([Future<Output = Result<u8, Elapsed>> + Unpin]: Timeout<Ready<u8>>);
implement!([Unpin]: Interval, DelayQueue<std::marker::PhantomPinned>);

#[cfg(feature = "futures-core")]
implement!([futures::Stream<Item = std::time::Instant>]: Interval);
#[cfg(feature = "futures-core")]
implement!([futures::Stream<Item = u8>]: DelayQueue<u8>);
#[cfg(feature = "hdrhistogram")]
implement!([Debug + Clone + Send + Sync]: Lateness);

#[test]
fn the_defaults_are_burst_and_auto() {
    assert_eq!(MissedTickBehavior::default(), MissedTickBehavior::Burst);
    assert_eq!(Pinning::default(), Pinning::Auto);
}
