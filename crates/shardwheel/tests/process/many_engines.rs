//! The warning against an engine per connection.

use shardwheel::Engine;

use crate::logger::warnings;
use crate::support::*;

fn engines(count: usize) -> Vec<Engine> {
    (0..count).map(|_| serial().build().unwrap()).collect()
}

#[test]
fn the_seventeenth_live_engine_gives_one_warning_that_names_the_fix() {
    isolated(|| {
        let warnings = warnings();
        let _sixteen = engines(16);
        assert_eq!(warnings.count(), 0);
        drop(engines(3));
        drop(engines(3));
        let [warning] = warnings.take().try_into().unwrap();
        assert_mentions(warning, &["17", "shardwheel::global()"]);
    });
}

#[test]
fn stopped_failed_and_manual_engines_do_not_count() {
    isolated(|| {
        let warnings = warnings();
        let _manual = [(); 20].map(|()| Sim::new());
        for _ in 0..20 {
            assert!(serial().tick(ZERO).build().is_err());
            engines(2).remove(0).shutdown();
        }
        let _sixteen = engines(16);
        assert_eq!(warnings.count(), 0);
        drop(engines(1));
        assert_eq!(warnings.count(), 1);
    });
}

#[test]
fn a_logger_that_uses_the_global_engine_can_take_a_warning_from_its_start() {
    struct Flushing;
    impl log::Log for Flushing {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, _: &log::Record<'_>) {
            shardwheel::global().schedule(HOUR, || ()).unwrap();
        }

        fn flush(&self) {}
    }
    isolated(|| {
        let _sixteen = engines(16);
        log::set_logger(&Flushing).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        assert_eq!(on_thread(|| shardwheel::global().pending()), 1);
    });
}
