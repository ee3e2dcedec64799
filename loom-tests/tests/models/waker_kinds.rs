//! The table that names each waker's vtable in one byte.

use std::sync::Arc;

use shardwheel::model::ModelVtables;

use crate::support::{check, spawn};

/// All want the last slot, and the one after it is reserved. Two threads bring the same vtable.
#[test]
fn racing_vtables_get_one_slot_each() {
    check(3, &[(255, 1), (1, 255)], || {
        let table = Arc::new(ModelVtables::empty());
        let threads = [10, 20].map(|address| {
            let table = Arc::clone(&table);
            spawn(move || table.search(255, address))
        });
        let own = table.search(255, 10);
        let [same, other] = threads.map(|thread| thread.join());
        assert_eq!(own, same);
        assert_eq!(table.search(255, 20), other);
        (same, other)
    });
}
