//! The functions that ThreadSanitizer's instrumentation calls, at or in place of each access.

use std::arch::naked_asm;
use std::ffi::c_int;
use std::ptr;

use crate::lines::{Access, LINE};
use crate::{Machine, NANOSECOND, Time, cost, fibres, if_running, spend, with};

/// How far a core may run ahead of the others while it hits its own cache. It saves most switches.
const LEAD: Time = 15 * NANOSECOND;
/// The sanitizer's number for `SeqCst`.
const SEQ_CST: c_int = 5;

impl Machine {
    /// Completes the access, unless the line must move first.
    #[inline]
    fn try_access(&mut self, address: usize, access: Access) -> bool {
        let (line, core) = (self.lines.at(address), self.scheduler.core);
        let is_here = !line.must_move(core, access);
        if is_here {
            line.hold(core, access, self.scheduler.now);
        }
        is_here
    }

    /// Counts a transfer, and returns how long it takes.
    fn transfer(&mut self, address: usize, access: Access, caller: usize) -> Time {
        let calls = &self.scheduler.thread().calls;
        self.meter.count_transfer(address, caller, calls);
        let now = self.scheduler.now;
        self.lines.at(address).transfer(access, now) - now
    }

    fn hold(&mut self, address: usize, access: Access) {
        let line = self.lines.at(address);
        line.hold(self.scheduler.core, access, self.scheduler.now);
    }
}

#[inline]
fn touch(address: usize, access: Access, cost: Time, caller: usize) {
    let hit = if_running(|it| !it.scheduler.spend(cost, LEAD) && it.try_access(address, access));
    if hit == Some(false) {
        // Transfers must queue in the order of their times, so the other cores catch up first.
        spend(0);
        if !with(|machine| machine.try_access(address, access)) {
            spend(with(|machine| machine.transfer(address, access, caller)));
            with(|machine| machine.hold(address, access));
        }
    }
}

fn touch_range(start: usize, len: usize, access: Access, caller: usize) {
    if len > 0 {
        for line in start / LINE..(start + len).div_ceil(LINE) {
            touch(line * LINE, access, cost::ACCESS, caller);
        }
    }
}

/// Exports a function of up to three arguments, whose body is also told its return address.
macro_rules! hook {
    ($name:expr, |$a:tt: $A:ty, $b:tt: $B:ty, $c:tt: $C:ty, $caller:ident| -> $R:ty $body:block) => {
        const _: () = {
            extern "C" fn body($a: $A, $b: $B, $c: $C, $caller: usize) -> $R {
                $body
            }

            #[unsafe(naked)]
            #[unsafe(export_name = $name)]
            extern "C" fn entry() {
        naked_asm!("mov rcx, [rsp]", "jmp {}", sym body)
            }
        };
    };
}

macro_rules! plain {
    ($name:literal, $access:expr, $($bytes:literal)*) => {$(
        hook!(concat!($name, $bytes), |address: usize, _: usize, _: usize, caller| -> () {
            touch(address, $access, cost::ACCESS, caller)
        });
    )*};
}

plain!("__tsan_read", Access::Read, 1 2 4 8 16);
plain!("__tsan_write", Access::Write, 1 2 4 8 16);
plain!("__tsan_unaligned_read", Access::Read, 2 4 8 16);
plain!("__tsan_unaligned_write", Access::Write, 2 4 8 16);

/// No other fibre runs between the end of `touch` and the return, so plain accesses are atomic.
macro_rules! update {
    ($bits:literal, $name:literal, $int:ty, $cost:expr, $new:expr) => {
        hook!(
            concat!("__tsan_atomic", $bits, "_", $name),
            |word: *mut $int, b: $int, c: $int, caller| -> $int {
                let cost: fn($int) -> Time = $cost;
                let new: fn($int, $int, $int) -> $int = $new;
                touch(word.addr(), Access::Write, cost(c), caller);
                // SAFETY: the program was about to do the same to this word, atomically.
                unsafe { word.replace(new(*word, b, c)) }
            }
        );
    };
    ($bits:literal, $name:literal, $int:ty, $new:expr) => {
        update!($bits, $name, $int, |_| cost::LOCKED_ACCESS, $new);
    };
}

macro_rules! atomic {
    ($($bits:literal $int:ty),*) => {$(
        hook!(
            concat!("__tsan_atomic", $bits, "_load"),
            |word: *const $int, _: usize, _: usize, caller| -> $int {
                touch(word.addr(), Access::Read, cost::ACCESS, caller);
                // SAFETY: the program was about to load this word.
                unsafe { *word }
            }
        );
        update!($bits, "store", $int, |order| store_cost(order as c_int == SEQ_CST), |_, new, _| new);
        update!($bits, "exchange", $int, |_, new, _| new);
        update!($bits, "fetch_add", $int, |old, by, _| old.wrapping_add(by));
        update!($bits, "fetch_sub", $int, |old, by, _| old.wrapping_sub(by));
        update!($bits, "fetch_and", $int, |old, bits, _| old & bits);
        update!($bits, "fetch_or", $int, |old, bits, _| old | bits);
        update!($bits, "fetch_xor", $int, |old, bits, _| old ^ bits);
        update!($bits, "compare_exchange_val", $int, |old, expected, new| {
            if old == expected { new } else { old }
        });
    )*};
}

atomic!(8 u8, 16 u16, 32 u32, 64 u64);

fn store_cost(is_seq_cst: bool) -> Time {
    if is_seq_cst {
        cost::LOCKED_ACCESS
    } else {
        cost::ACCESS
    }
}

macro_rules! copy {
    ($($name:literal)*) => {$(
        hook!($name, |to: *mut u8, from: *const u8, len: usize, caller| -> *mut u8 {
            touch_range(from.addr(), len, Access::Read, caller);
            touch_range(to.addr(), len, Access::Write, caller);
            // SAFETY: the program was about to make this copy.
            unsafe { ptr::copy(from, to, len) };
            to
        });
    )*};
}

copy!("__tsan_memcpy" "__tsan_memmove");

hook!("__tsan_memset", |to: *mut u8,
                        byte: u8,
                        len: usize,
                        caller|
 -> *mut u8 {
    touch_range(to.addr(), len, Access::Write, caller);
    // SAFETY: the program was about to fill this range.
    unsafe { to.write_bytes(byte, len) };
    to
});

// The sanitizer does not report a prefetch, so shardwheel does. It moves the line as a read would,
// but its caller does not wait.
hook!("model_prefetch", |address: usize,
                         _: usize,
                         _: usize,
                         caller|
 -> () {
    spend(0);
    with(|machine| {
        if !machine.try_access(address, Access::Read) {
            machine.transfer(address, Access::Read, caller);
            machine.hold(address, Access::Read);
        }
    });
});

#[unsafe(no_mangle)]
extern "C" fn __tsan_atomic_thread_fence(order: c_int) {
    let fence = |it: &mut Machine| it.scheduler.spend(cost::LOCKED_ACCESS, LEAD);
    if order == SEQ_CST && if_running(fence) == Some(true) {
        fibres::switch();
    }
}

#[unsafe(no_mangle)]
extern "C" fn __tsan_func_entry(return_address: usize) {
    if_running(|machine| machine.scheduler.thread().calls.push(return_address));
}

#[unsafe(no_mangle)]
extern "C" fn __tsan_func_exit() {
    if_running(|machine| machine.scheduler.thread().calls.pop());
}

#[unsafe(no_mangle)]
extern "C" fn __tsan_atomic_signal_fence(_order: c_int) {}

#[unsafe(no_mangle)]
extern "C" fn __tsan_init() {}
