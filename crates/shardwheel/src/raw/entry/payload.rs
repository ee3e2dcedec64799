//! What an entry carries, in three words: a closure, a pointer to a repeat, or a waker.

use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::ptr;

type Words = MaybeUninit<[*const (); 2]>;

struct Table {
    call: unsafe fn(Words),
    drop: Option<unsafe fn(Words)>,
}

/// The bits of a [`Task`] or of a two-word value. Copying them copies no ownership.
#[derive(Clone, Copy)]
pub(crate) struct Payload {
    table: MaybeUninit<&'static Table>,
    words: Words,
}

// SAFETY: a payload is made only from `Send` values, and is inert until one owner unpacks it.
unsafe impl Send for Payload {}

const fn fits<T>() -> bool {
    size_of::<T>() <= size_of::<Words>() && align_of::<T>() <= align_of::<Words>()
}

impl Payload {
    pub(crate) const EMPTY: Self = Self {
        table: MaybeUninit::uninit(),
        words: MaybeUninit::uninit(),
    };

    /// Takes over `value`, which is boxed if it does not fit.
    #[inline]
    pub(crate) fn pack<T: Send + 'static>(value: T) -> Self {
        let mut payload = Self::EMPTY;
        let words = payload.words.as_mut_ptr();
        // SAFETY: what is written fits `words`, in size and alignment.
        unsafe {
            if fits::<T>() {
                words.cast::<T>().write(value);
            } else {
                words.cast::<*mut T>().write(Box::into_raw(Box::new(value)));
            }
        }
        payload
    }

    /// Takes over `task`, so that [`Task::from_payload`] can recover it without knowing its type.
    #[inline]
    pub(crate) fn task<F: FnOnce() + Send + 'static>(task: F) -> Self {
        let table = const {
            &Table {
                // SAFETY: `Task` calls one of these, once, with the words packed below.
                call: |words| unsafe { unpack::<F>(words)() },
                drop: if mem::needs_drop::<F>() || !fits::<F>() {
                    // SAFETY: as for `call`.
                    Some(|words| drop(unsafe { unpack::<F>(words) }))
                } else {
                    None
                },
            }
        };
        Self {
            table: MaybeUninit::new(table),
            ..Self::pack(task)
        }
    }

    /// # Safety
    /// The payload was made from a `T`, and the caller owns it.
    #[inline]
    pub(crate) unsafe fn unpack<T>(self) -> T {
        // SAFETY: the caller's promise.
        unsafe { unpack(self.words) }
    }

    /// The value, without taking it over.
    ///
    /// # Safety
    /// The payload was made from a `T`, and the result is used only as its owner would allow.
    #[inline]
    pub(crate) unsafe fn peek<T>(self) -> ManuallyDrop<T> {
        const { assert!(fits::<T>()) };
        // SAFETY: the caller's promise; the value is inline, so unpacking frees nothing.
        ManuallyDrop::new(unsafe { unpack(self.words) })
    }
}

/// # Safety
/// As for [`Payload::unpack`].
#[inline]
unsafe fn unpack<T>(words: Words) -> T {
    let words = words.as_ptr();
    // SAFETY: this mirrors `Payload::pack`.
    unsafe {
        if fits::<T>() {
            ptr::read(words.cast::<T>())
        } else {
            *Box::from_raw(words.cast::<*mut T>().read())
        }
    }
}

/// An owned `FnOnce() + Send` of any type.
pub(crate) struct Task(Payload);

impl Task {
    /// # Safety
    /// The payload was made by [`Payload::task`], and the caller owns it.
    #[inline]
    pub(crate) unsafe fn from_payload(payload: Payload) -> Self {
        Self(payload)
    }

    #[inline]
    pub(crate) fn run(self) {
        let Payload { table, words } = ManuallyDrop::new(self).0;
        // SAFETY: a task's table is set and matches its words, and `drop` will not run.
        unsafe { (table.assume_init().call)(words) }
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: a task's table is set and matches its words, and the task was not run.
        unsafe {
            if let Some(drop) = self.0.table.assume_init().drop {
                drop(self.0.words);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::sync::mpsc;

    use super::*;

    /// Runs one task that holds `padding` and drops another.
    fn ends_once<P: Copy + PartialEq + Send + 'static>(padding: P) {
        let (sender, receiver) = mpsc::channel();
        let task = || {
            let sender = Box::new(sender.clone());
            Task(Payload::task(move || sender.send(padding).unwrap()))
        };
        task().run();
        drop((task(), sender));
        assert!(receiver.try_recv() == Ok(padding));
        assert!(receiver.try_recv() == Err(mpsc::TryRecvError::Disconnected));
    }

    #[test]
    fn closures_of_any_size_and_alignment_end_once() {
        #[derive(Clone, Copy, PartialEq)]
        #[repr(align(256))]
        struct Aligned(u8);

        ends_once(());
        ends_once(7_usize);
        ends_once([7_u8; 9]);
        ends_once(Aligned(7));
    }

    #[test]
    fn two_words_are_inline() {
        assert!(fits::<Rc<dyn Fn()>>() && !fits::<[usize; 3]>());
    }
}
