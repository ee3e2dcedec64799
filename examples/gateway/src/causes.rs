//! Looking through the errors that hyper and axum wrap round each other.

use std::error::Error;
use std::iter::successors;

/// The first `T` among `error` and its sources.
pub fn find<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    successors(Some(error), |&error| error.source()).find_map(|error| error.downcast_ref())
}
