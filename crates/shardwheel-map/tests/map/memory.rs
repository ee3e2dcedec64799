//! Memory follows the live keys. On a manual clock everything is allocated on the test's thread.

use allocation_counter::measure;
use shardwheel_map::ExpiryMap;

use crate::support::*;

const SPIKE: u64 = 300_000;

/// What the shards keep for themselves, on a machine that gives a map the most of them.
const FIXED_BYTES: i64 = 64 * 48 * 1024;

#[test]
fn memory_comes_back_after_a_spike_however_it_ends() {
    for ending in ["expiry", "remove", "drain"] {
        let mut engine = manual();
        let map = ExpiryMap::new(&engine.timer(), |_: u128, _: [u64; 4]| ());
        let filled = measure(|| {
            for key in 0..SPIKE {
                // A few long-lived keys are spread through the spike.
                let ttl = if key % 1_000 == 0 {
                    HOUR
                } else {
                    ms(1_000 + key % 500)
                };
                map.insert(key.into(), [key; 4], ttl);
            }
        });
        assert!(filled.bytes_current < SPIKE as i64 * 125 + FIXED_BYTES);
        let emptied = measure(|| match ending {
            "expiry" => engine.advance(ms(2_000)),
            "remove" => {
                for key in (0..SPIKE).filter(|key| key % 1_000 != 0) {
                    assert_eq!(map.remove(&key.into()), Some([key; 4]));
                }
            }
            _ => assert_eq!(map.drain().len(), SPIKE as usize),
        });
        let kept = filled.bytes_current + emptied.bytes_current;
        assert!(kept < FIXED_BYTES, "{kept} bytes after {ending}");
        assert_eq!(map.len(), if ending == "drain" { 0 } else { 300 });
    }
}

#[test]
fn calls_that_come_and_go_and_renewals_take_no_more_memory() {
    let engine = manual();
    let map = ExpiryMap::new(&engine.timer(), |_: u64, ()| ());
    let churn = |keys: std::ops::Range<u64>| {
        for key in keys {
            map.insert(key, (), HOUR);
            map.renew(&key, 2 * HOUR);
            map.remove(&key.wrapping_sub(1_000));
        }
    };
    churn(0..20_000);
    let later = measure(|| churn(20_000..320_000));
    assert!(later.bytes_current < SPIKE as i64, "{later:?}");
    assert_eq!(map.len(), 1_000);
}

#[test]
fn an_emptied_map_keeps_little_room_for_large_values() {
    let engine = manual();
    let map = ExpiryMap::new(&engine.timer(), |_: u64, _: [u8; 8192]| ());
    let kept = measure(|| {
        for key in 0..5_000 {
            map.insert(key, [0; 8192], HOUR);
        }
        for key in 0..5_000 {
            assert!(map.remove(&key).is_some());
        }
    });
    assert!(kept.bytes_current < FIXED_BYTES, "{kept:?}");
}
