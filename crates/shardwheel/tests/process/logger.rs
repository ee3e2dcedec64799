//! Catching what the library logs.

use log::{Level, LevelFilter, Metadata, Record};

use crate::support::Log;

impl log::Log for Log<String> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Info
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
    logged(LevelFilter::Warn)
}

/// As [`warnings`], with everything down to `level`.
pub fn logged(level: LevelFilter) -> &'static Log<String> {
    let messages = Box::leak(Box::new(Log::new()));
    log::set_logger(messages).unwrap();
    log::set_max_level(level);
    messages
}
