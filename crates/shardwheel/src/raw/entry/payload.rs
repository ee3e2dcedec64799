//! What an entry carries, in three words: a closure, a pointer to a repeat, or a waker.

use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::ops::ControlFlow;
use std::ptr;
use std::task::Waker;

use super::EntryKey;
use super::refs::{self, Holder};
use super::word::Kind;
use crate::raw::alloc::boxes::EmptyBox;
use crate::repeat::Cadence;

type Words = MaybeUninit<[*const (); 2]>;

pub(in crate::raw) const KEYS_PER_SPARE: usize = size_of::<Words>() / size_of::<EntryKey>();

/// How to call or drop a one-shot closure whose type has been erased.
struct Vtable {
    call: unsafe fn(Words),
    /// `None` saves a call on the usual cancel, whose closure has nothing to drop.
    drop: Option<unsafe fn(Words)>,
}

/// The bits of a payload. Copying them copies no ownership: the state word says who owns them.
#[derive(Clone, Copy)]
pub(in crate::raw) struct Payload {
    /// Set only for a one-shot's closure.
    vtable: MaybeUninit<&'static Vtable>,
    words: Words,
}

// SAFETY: a payload is made only from `Send` values, and is inert until one owner unpacks it.
unsafe impl Send for Payload {}

/// Whether a `T` can be stored inline, with no allocation.
const fn fits<T>() -> bool {
    size_of::<T>() <= size_of::<Words>() && align_of::<T>() <= align_of::<Words>()
}

impl Payload {
    pub(super) const EMPTY: Self = Self {
        vtable: MaybeUninit::uninit(),
        words: MaybeUninit::uninit(),
    };

    /// Takes over `value`, which is boxed if it does not fit.
    #[inline]
    fn of<T>(value: T) -> Self {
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

    /// A spare entry has nothing to carry, so its payload can list other spares.
    #[inline]
    pub(super) fn of_keys(keys: [EntryKey; KEYS_PER_SPARE]) -> Self {
        const { assert!(fits::<[EntryKey; KEYS_PER_SPARE]>()) };
        Self::of(keys)
    }

    /// # Safety
    /// The payload was made from a `T`, and the caller owns it.
    #[inline]
    pub(super) unsafe fn take<T>(self) -> T {
        // SAFETY: the caller's promise.
        unsafe { take(self.words) }
    }

    /// # Safety
    /// The payload is a task's of this `kind`, and the caller owns it.
    #[inline(always)]
    pub(super) unsafe fn into_closure(self, kind: Kind) -> Closure {
        debug_assert_ne!(kind, Kind::Waker);
        if kind == Kind::Repeat {
            // SAFETY: the caller's promise, and `Pack` stores a repeat as this pointer.
            let repeater = unsafe { Box::from_raw(self.take::<*mut Repeater>()) };
            Closure(ClosureKind::Repeat(repeater))
        } else {
            Closure(ClosureKind::Once(Erased(self)))
        }
    }
}

/// # Safety
/// As for [`Payload::take`].
#[inline]
unsafe fn take<T>(words: Words) -> T {
    let words = words.as_ptr();
    // SAFETY: this mirrors `Payload::of`.
    unsafe {
        if fits::<T>() {
            ptr::read(words.cast::<T>())
        } else {
            *Box::from_raw(words.cast::<*mut T>().read())
        }
    }
}

/// Something that an entry can be armed with.
///
/// # Safety
/// `pack` makes the payload that the rest of this module expects of `KIND`, and `Holder` is the
/// reference that goes with that kind.
pub(in crate::raw) unsafe trait Pack: Send + 'static {
    const KIND: Kind;
    type Holder: Holder;

    fn pack(self) -> Payload;

    /// # Safety
    /// The payload came from this type's `pack`, and the caller still owns it.
    unsafe fn unpack(payload: Payload) -> Self;
}

/// A one-shot's closure, while its type is still known.
pub(in crate::raw) struct Once<F>(pub(in crate::raw) F);

// SAFETY: the vtable is set, and matches the words.
unsafe impl<F: FnOnce() + Send + 'static> Pack for Once<F> {
    const KIND: Kind = Kind::Once;
    type Holder = refs::Task;

    #[inline]
    fn pack(self) -> Payload {
        unsafe fn call<F: FnOnce()>(words: Words) {
            // SAFETY: `Erased` calls this or `discard`, once, with the words packed below.
            unsafe { take::<F>(words)() }
        }
        unsafe fn discard<F>(words: Words) {
            // SAFETY: as in `call`.
            drop(unsafe { take::<F>(words) });
        }
        let vtable = const {
            let has_drop = mem::needs_drop::<F>() || !fits::<F>();
            &Vtable {
                call: call::<F>,
                drop: if has_drop { Some(discard::<F>) } else { None },
            }
        };
        Payload {
            vtable: MaybeUninit::new(vtable),
            ..Payload::of(self.0)
        }
    }

    unsafe fn unpack(payload: Payload) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { payload.take() })
    }
}

/// A repeat's closure, and its place in its plan.
pub(in crate::raw) struct Repeater<F: ?Sized = dyn FnMut() -> ControlFlow<()> + Send> {
    pub(in crate::raw) cadence: Cadence,
    pub(in crate::raw) task: F,
}

// SAFETY: the repeat is stored as a `*mut Repeater`. Storing the box would not do: a cancel may
// copy the bits while the repeat is running, and a copy of a box would claim unique access.
unsafe impl<F: FnMut() -> ControlFlow<()> + Send + 'static> Pack for Box<Repeater<F>> {
    const KIND: Kind = Kind::Repeat;
    type Holder = refs::Task;

    fn pack(self) -> Payload {
        Payload::of::<*mut Repeater>(Self::into_raw(self))
    }

    unsafe fn unpack(payload: Payload) -> Self {
        // SAFETY: the caller's promise. The cast undoes the erasing of `F`.
        unsafe { Self::from_raw(payload.take::<*mut Repeater>().cast()) }
    }
}

// SAFETY: it is stored as itself, inline.
unsafe impl Pack for Waker {
    const KIND: Kind = Kind::Waker;
    type Holder = refs::Sleep;

    #[inline]
    fn pack(self) -> Payload {
        const { assert!(fits::<Self>()) };
        Payload::of(self)
    }

    #[inline]
    unsafe fn unpack(payload: Payload) -> Self {
        // SAFETY: the caller's promise.
        unsafe { payload.take() }
    }
}

/// A task's closure, once it has left its entry. Run it or drop it.
pub(crate) struct Closure(ClosureKind);

enum ClosureKind {
    Once(Erased),
    Repeat(Box<Repeater>),
}

// SAFETY: a shared reference gives no access to the closure.
unsafe impl Sync for Closure {}

impl Closure {
    /// Runs the task, once.
    #[inline]
    pub(crate) fn run(self) {
        match self.0 {
            ClosureKind::Once(erased) => {
                let erased = ManuallyDrop::new(erased);
                let Payload { vtable, words } = erased.0;
                // SAFETY: the vtable is set and matches the words, and `drop` will not run.
                unsafe { (vtable.assume_init().call)(words) }
            }
            ClosureKind::Repeat(mut repeater) => _ = (repeater.task)(),
        }
    }

    /// Drops the task. A repeat leaves its box.
    #[inline(always)]
    pub(in crate::raw) fn discard(self) -> Option<EmptyBox> {
        match self.0 {
            ClosureKind::Once(_) => None,
            ClosureKind::Repeat(repeater) => Some(EmptyBox::of(repeater)),
        }
    }
}

/// Owns a payload that [`Once::pack`] made.
struct Erased(Payload);

impl Drop for Erased {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the vtable is set and matches the words, and the closure was not run.
        unsafe {
            if let Some(drop) = self.0.vtable.assume_init().drop {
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
            let payload = Once(move || sender.send(padding).unwrap()).pack();
            Closure(ClosureKind::Once(Erased(payload)))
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
