//! Catching what the library logs.

use log::{Level, Metadata, Record};

use crate::support::Log;

impl log::Log for Log<String> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() == Level::Warn
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            self.push(record.args().to_string());
        }
    }

    fn flush(&self) {}
}

/// The warnings logged from now on. A process can call this once.
pub fn warnings() -> &'static Log<String> {
    let warnings = Box::leak(Box::new(Log::new()));
    log::set_logger(warnings).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    warnings
}
