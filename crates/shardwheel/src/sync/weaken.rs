//! Weakening one ordering at run time, so that `loom-tests/weaken.py` needs only one build.
//!
//! A site is named `file:line:column:part`, where the part is `acquire`, `release` or `fence`.
//! `SHARDWHEEL_WEAKEN` names the site to weaken. With `SHARDWHEEL_SITES` set, each site is printed
//! when it is first reached.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

/// Whether the calling site keeps this `part` of its ordering.
#[track_caller]
fn keeps(part: &'static str) -> bool {
    static TARGET: LazyLock<Option<String>> = LazyLock::new(|| env::var("SHARDWHEEL_WEAKEN").ok());
    static LISTING: LazyLock<bool> = LazyLock::new(|| env::var_os("SHARDWHEEL_SITES").is_some());
    type Site = (*const Location<'static>, &'static str);
    std::thread_local!(static KEPT: RefCell<HashMap<Site, bool>> = RefCell::default());

    let caller = Location::caller();
    let decide = || {
        let site = format!("{caller}:{part}");
        if *LISTING {
            println!("\nsite {site}");
        }
        TARGET.as_ref() != Some(&site)
    };
    if TARGET.is_none() && !*LISTING {
        return true;
    }
    KEPT.with_borrow_mut(|kept| *kept.entry((caller, part)).or_insert_with(decide))
}

/// `order`, less any half that is being weakened at the calling site.
#[track_caller]
pub(super) fn ordering(order: Ordering) -> Ordering {
    let acquire = !matches!(order, Relaxed | Release) && keeps("acquire");
    let release = !matches!(order, Relaxed | Acquire) && keeps("release");
    match (acquire, release) {
        (true, true) => AcqRel,
        (true, false) => Acquire,
        (false, true) => Release,
        (false, false) => Relaxed,
    }
}

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    if keeps("fence") {
        loom::sync::atomic::fence(order);
    }
}
