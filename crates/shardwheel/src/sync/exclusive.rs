//! Making a value `Sync` by giving no shared access to it.

/// A value that only its owner can reach, so that sharing a reference to it is harmless.
pub(crate) struct Exclusive<T>(T);

// SAFETY: no method reads the field through `&self`.
unsafe impl<T> Sync for Exclusive<T> {}

impl<T> Exclusive<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value)
    }

    pub(crate) fn into_inner(self) -> T {
        self.0
    }
}
