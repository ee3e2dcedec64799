//! Each change of a page's state word, one thread at a time. The races are in `loom-tests`.

use std::cell::Cell;

use super::*;

fn list(head: u32, tail: u32, len: u32) -> FreeList {
    FreeList { head, tail, len }
}

fn given(must_list: bool, emptied: bool) -> Given {
    Given {
        must_list,
        emptied,
        orphaned: false,
    }
}

/// A page of three entries, all in use.
fn full() -> PageState {
    let state = PageState::default();
    assert!(state.live_capacity().is_none() && state.publish(3));
    state
}

fn empty() -> PageState {
    let state = full();
    assert_eq!(state.give(list(0, 2, 3), |_| ()), given(true, true));
    state
}

fn retired() -> PageState {
    let state = empty();
    assert_eq!([state.age(), state.age()], [Aged::Idle, Aged::Retired]);
    state
}

#[test]
fn lists_are_joined_at_the_front_and_taken_whole() {
    let state = full();
    let link = Cell::new(0);
    assert_eq!(state.give(list(2, 2, 1), |_| ()), given(true, false));
    let second = state.give(list(0, 1, 2), |rest| link.set(rest));
    assert_eq!((second, link.get()), (given(false, true), 2));
    let list = list(0, 2, 3);
    let capacity = 3;
    assert_eq!(state.take(), Taken::Entries { list, capacity });
    assert_eq!(state.age(), Aged::InUse);
    assert_eq!(state.give(list, |_| ()), given(true, true));
}

#[test]
fn a_page_is_listed_once_an_eighth_of_it_is_free() {
    let state = PageState::default();
    assert!(state.publish(24));
    let must_list = |offset| state.give(list(offset, offset, 1), |_| ()).must_list;
    assert_eq!([0, 1, 2, 3].map(must_list), [false, false, true, false]);
    assert!(matches!(state.take(), Taken::Entries { list, .. } if list.len == 4));
    assert_eq!([0, 1, 2].map(must_list), [false, false, true]);
}

#[test]
fn the_largest_page_fits_the_fields() {
    let state = PageState::default();
    let list = list(4094, 4093, 4095);
    let capacity = 4095;
    assert!(state.publish(capacity) && state.give(list, |_| ()).emptied);
    assert_eq!(state.live_capacity(), Some(capacity));
    assert_eq!(state.take(), Taken::Entries { list, capacity });
}

#[test]
fn a_page_is_retired_only_after_staying_empty_for_a_whole_period() {
    assert_eq!(full().age(), Aged::InUse);
    let state = empty();
    assert_eq!(state.age(), Aged::Idle);
    assert!(matches!(state.take(), Taken::Entries { .. }));
    assert!(state.give(list(0, 2, 3), |_| ()).emptied);
    assert_eq!([state.age(), state.age()], [Aged::Idle, Aged::Retired]);
    assert_eq!((state.age(), state.live_capacity()), (Aged::InUse, None));
}

#[test]
fn exactly_one_party_moves_a_freed_pages_slot_to_the_vacant_stack() {
    let state = retired();
    assert_eq!(state.vacate(), Vacated::Listed);
    assert_eq!(state.take(), Taken::Vacant);
    assert!(state.publish(5) && state.live_capacity() == Some(5));

    let state = retired();
    assert_eq!(state.take(), Taken::Nothing);
    assert_eq!(state.vacate(), Vacated::Unlisted);
}

#[test]
fn a_sweep_stops_publishing_taking_and_freeing() {
    let vacant = PageState::default();
    assert!(vacant.sweep(true).is_none() && !vacant.publish(3) && !vacant.orphan());

    let state = empty();
    assert_eq!(state.sweep(true), Some(3));
    assert_eq!((state.take(), state.age()), (Taken::Nothing, Aged::InUse));
    assert!(state.orphan());

    let state = retired();
    assert_eq!((state.sweep(true), state.vacate()), (None, Vacated::Swept));
    assert!(state.orphan());
}

#[test]
fn an_orphaned_page_is_left_to_whoever_empties_it() {
    let state = full();
    assert!(state.sweep(true).is_some() && !state.orphan());
    let outcomes = [list(0, 1, 2), list(2, 2, 1)].map(|list| state.give(list, |_| ()));
    let frees = outcomes.map(|given| given.emptied && given.orphaned);
    assert_eq!(frees, [false, true]);
}

#[test]
fn a_closed_slot_frees_its_page_as_usual_and_gets_no_other() {
    let state = PageState::default();
    assert!(state.publish(3));
    assert!(state.give(list(0, 2, 3), |_| ()).emptied);
    assert_eq!(state.sweep(false), Some(3));
    assert_eq!([state.age(), state.age()], [Aged::Idle, Aged::Retired]);
    assert_eq!(state.vacate(), Vacated::Listed);
    assert!(state.take() == Taken::Vacant && !state.publish(3));
}
