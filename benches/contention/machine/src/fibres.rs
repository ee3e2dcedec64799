//! Runs each of the program's threads as a fibre, with thread-local storage of its own.
//!
//! Only the C library can lay that storage out. So each fibre borrows it from a real thread that
//! does nothing else, by taking that thread's pointer: the base of the FS segment.

use std::arch::asm;
use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use libc::{pthread_attr_t, pthread_t};

use crate::scheduler::{Event, ThreadId};
use crate::{Shared, Time, with};

const STACK: usize = 2 << 20;

pub type Start = extern "C" fn(*mut c_void) -> *mut c_void;

struct Fibre {
    /// In glibc this is also the thread pointer.
    lender: pthread_t,
    coroutine: &'static RefCell<Coroutine<(), (), ()>>,
}

/// In the order of their ids.
static FIBRES: Shared<Vec<Fibre>> = Shared(RefCell::new(Vec::new()));
/// The running fibre's.
static YIELDER: Shared<*const Yielder<(), ()>> = Shared(RefCell::new(ptr::null()));

pub fn run(main: impl FnOnce() + 'static) -> ! {
    const FSGSBASE: u64 = 1 << 1;
    // SAFETY: neither call has preconditions.
    let (features, this) = unsafe { (libc::getauxval(libc::AT_HWCAP2), libc::pthread_self()) };
    assert!(features & FSGSBASE != 0, "this needs FSGSBASE (Linux 5.9)");
    add(this, main);
    loop {
        let id = with(|machine| machine.scheduler.pick());
        let Fibre { lender, coroutine } = FIBRES.0.borrow()[id];
        // SAFETY: the processor has the instruction. No real thread but this one is using the
        // lender's storage, and this loop keeps no address of a thread-local.
        unsafe { asm!("wrfsbase {}", in(reg) lender, options(nostack)) };
        coroutine.borrow_mut().resume(());
    }
}

/// Lets the scheduler pick a thread, and returns when it picks this one.
pub fn switch() {
    let yielder = *YIELDER.0.borrow();
    // SAFETY: it is the running fibre's, and lives as long as that does.
    unsafe { (*yielder).suspend(()) };
    YIELDER.0.replace(yielder);
}

/// Returns whether the deadline came first.
pub fn block(event: Event, deadline: Option<Time>) -> bool {
    with(|machine| machine.scheduler.block(event, deadline));
    switch();
    with(|machine| machine.scheduler.thread().timed_out)
}

pub fn spawn(body: impl FnOnce() + 'static) -> pthread_t {
    let (lender, id) = (start_lender(), with(|machine| machine.scheduler.spawn()));
    add(lender, move || {
        body();
        with(|machine| {
            machine.scheduler.thread().exited = true;
            machine.scheduler.wake(Event::Exit(id), usize::MAX);
        });
        block(Event::Never, None);
    });
    lender
}

pub fn id_of(thread: pthread_t) -> ThreadId {
    let id = FIBRES.0.borrow().iter().position(|it| it.lender == thread);
    id.expect("every thread is a fibre")
}

fn add(lender: pthread_t, body: impl FnOnce() + 'static) {
    let stack = DefaultStack::new(STACK).expect("there is memory for a stack");
    let coroutine = Coroutine::with_stack(stack, |yielder, ()| {
        YIELDER.0.replace(yielder);
        body();
    });
    let coroutine = Box::leak(Box::new(RefCell::new(coroutine)));
    FIBRES.0.borrow_mut().push(Fibre { lender, coroutine });
}

/// Starts a real thread, and waits until it has finished with its thread-local storage.
fn start_lender() -> pthread_t {
    type Create =
        unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Start, *mut c_void) -> c_int;
    static STARTED: AtomicBool = AtomicBool::new(false);

    extern "C" fn lend(_: *mut c_void) -> *mut c_void {
        STARTED.store(true, Ordering::Release);
        loop {
            // SAFETY: `pause` touches no memory. The C library's wrapper would touch the storage.
            unsafe { crate::system::real_syscall(libc::SYS_pause, [0; 6]) };
        }
    }

    let mut lender = 0;
    // SAFETY: the next definition of the name is the C library's, which has this type.
    let result = unsafe {
        let create = libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr());
        let create = std::mem::transmute::<*mut c_void, Create>(create);
        create(&raw mut lender, ptr::null(), lend, ptr::null_mut())
    };
    assert_eq!(result, 0, "cannot start a thread");
    while !STARTED.swap(false, Ordering::Acquire) {
        // SAFETY: the call touches no memory.
        unsafe { crate::system::real_syscall(libc::SYS_sched_yield, [0; 6]) };
    }
    lender
}
