//! A user's first program: a timeout, a heartbeat, a lease, and an hour under manual time.

use std::ops::ControlFlow;
use std::sync::mpsc;
use std::time::Duration;

use shardwheel::{Engine, Repeat};
use shardwheel_map::ExpiryMap;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let timer = shardwheel::global();
    let (beat, events) = mpsc::channel();
    let close = beat.clone();
    let revoke = beat.clone();
    let idle = timer.schedule(Duration::from_secs(3600), move || _ = close.send("idle"))?;
    timer.repeat(
        Repeat::fixed_rate(Duration::from_millis(5)).times(2),
        move || {
            _ = beat.send("beat");
            ControlFlow::Continue(())
        },
    )?;
    let next = || events.recv_timeout(Duration::from_secs(30));
    assert_eq!([next()?, next()?], ["beat", "beat"]);
    assert!(idle.reset(Duration::from_millis(5)));
    assert_eq!(next()?, "idle");

    let leases = ExpiryMap::new(timer, move |name, ()| _ = revoke.send(name));
    leases.insert("lease", (), Duration::from_millis(5));
    assert_eq!(next()?, "lease");

    let mut engine = Engine::builder().build_manual()?;
    let session = engine.timer().schedule(Duration::from_secs(3600), || ())?;
    engine.advance(Duration::from_secs(3600));
    assert!(session.is_expired());
    println!("the timers ran");
    Ok(())
}
