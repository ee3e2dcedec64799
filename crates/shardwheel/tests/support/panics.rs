//! Raising and reading panics.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Panics without the panic hook, so nothing is printed.
pub fn boom(message: &'static str) {
    resume_unwind(Box::new(message));
}

pub fn message_of(panic: Box<dyn Any + Send>) -> String {
    match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => (*panic.downcast::<&str>().expect("a text payload")).to_owned(),
    }
}

/// The message of the panic that `work` must raise.
#[track_caller]
pub fn panic_of<T>(work: impl FnOnce() -> T) -> String {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    message_of(outcome.err().expect("it should have panicked"))
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{text:?} does not mention {part:?}");
    }
}
