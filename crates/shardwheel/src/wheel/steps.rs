//! Random scripts, for the tests of both wheels.

use proptest::prelude::*;

#[derive(Clone, Debug)]
pub(super) enum Step {
    Insert { offset: i64, copies: usize },
    Remove(usize),
    Reset(usize, i64),
    Advance(u64),
    FollowWakeup,
}

/// Distances of every order of magnitude, so that every level is used.
fn distance() -> impl Strategy<Value = u64> {
    let bits = prop_oneof![4 => 0..10u32, 1 => 0..50u32];
    (bits, any::<u64>()).prop_map(|(bits, n)| n % (2 << bits))
}

pub(super) fn step() -> impl Strategy<Value = Step> {
    let offset = || prop_oneof![9 => distance().prop_map(|ticks| ticks as i64), 1 => -100..0i64];
    let copies = prop_oneof![9 => Just(1), 1 => 1..150usize];
    prop_oneof![
        4 => (offset(), copies).prop_map(|(offset, copies)| Step::Insert { offset, copies }),
        2 => any::<usize>().prop_map(Step::Remove),
        2 => (any::<usize>(), offset()).prop_map(|(which, to)| Step::Reset(which, to)),
        1 => distance().prop_map(Step::Advance),
        2 => Just(Step::FollowWakeup),
    ]
}
