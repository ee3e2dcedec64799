//! Learning whether a seccomp filter would kill the process for a call to the scheduler.
//!
//! A filter cannot be read, so the only test is to make the calls in a process that can be spared.
//! But starting that process is a system call too. A filter that a program put on itself may allow
//! only what that program does, so under one of those nothing is tried. One that was put on it
//! from outside, by a container runtime or a service manager, is made for programs in general, and
//! lets them start processes.

use std::sync::OnceLock;
use std::{fs, io, mem, ptr};

use rustix::thread::{SecureComputingMode, secure_computing_mode};

use super::Sandbox;

impl Sandbox {
    /// What confines this thread, and any that it starts. Unless `may_try`, no filter is tested.
    pub(crate) fn detect(may_try: bool) -> Self {
        // Many a filter that is meant for one program allows only some options of `prctl`.
        let Some(own) = Status::read("thread-self") else {
            return if has_no_filter() {
                Self::None
            } else {
                Self::Unknown
            };
        };
        if !own.is_filtered {
            return Self::None;
        }
        let parent = || Status::read(&own.parent.to_string());
        if !(may_try && own.is_from_outside(parent)) {
            return Self::Unknown;
        }
        // A fatal trial leaves a line in the audit log, so there is only ever one.
        static TRIAL: OnceLock<(Option<u32>, Sandbox)> = OnceLock::new();
        let try_now = || (own.filters, trial());
        super::fork::watch();
        let tried = match super::fork::generation() {
            0 => *TRIAL.get_or_init(try_now),
            // The thread that was making the trial may have stayed in the parent.
            _ => TRIAL.get().copied().unwrap_or_else(try_now),
        };
        match tried {
            (filters, verdict) if filters == own.filters => verdict,
            _ => Self::Unknown,
        }
    }

    /// What confines this thread, which started long after `self` was detected. A program may
    /// put a filter on all its threads once it is set up, and forbid them to open files.
    pub(crate) fn recheck(self) -> Self {
        match self {
            Self::None if !has_no_filter() => Self::Unknown,
            Self::Harmless => Self::detect(true),
            unchanged => unchanged,
        }
    }
}

fn has_no_filter() -> bool {
    // A kernel without seccomp calls the question invalid.
    let mode = secure_computing_mode();
    matches!(
        mode,
        Ok(SecureComputingMode::Disabled) | Err(rustix::io::Errno::INVAL)
    )
}

/// What `/proc` says of a thread.
#[derive(Debug, PartialEq)]
struct Status {
    is_filtered: bool,
    /// How many filters it has, from Linux 5.9.
    filters: Option<u32>,
    no_new_privileges: bool,
    parent: u32,
}

impl Status {
    fn read(thread: &str) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{thread}/status")).ok()?;
        // The thread's name may have been cut in the middle of a character.
        Some(Self::parse(&String::from_utf8_lossy(&bytes)))
    }

    fn parse(text: &str) -> Self {
        let field = |name: &str| {
            let value = text.lines().find_map(|line| line.strip_prefix(name))?;
            value.trim().parse::<u32>().ok()
        };
        Self {
            is_filtered: field("Seccomp:").is_some_and(|mode| mode != 0),
            filters: field("Seccomp_filters:"),
            no_new_privileges: field("NoNewPrivs:") != Some(0),
            parent: field("PPid:").unwrap_or(0),
        }
    }

    /// To filter itself a program must first give up gaining privileges, unless it has them all.
    /// And a parent with as many filters has already started a process under them: this one.
    fn is_from_outside(&self, parent: impl FnOnce() -> Option<Self>) -> bool {
        let inherited = |parent: Self| self.filters.is_some() && parent.filters == self.filters;
        !self.no_new_privileges || parent().is_some_and(inherited)
    }
}

/// Makes the calls in a child process, and sees whether it survives.
///
/// The child shares this process's memory, so nothing is copied and no fork handler runs. It has
/// no exit signal, so the program gets no `SIGCHLD`, and its own calls of `wait` do not see it.
fn trial() -> Sandbox {
    const STACK_BYTES: usize = 64 << 10;
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let dumpable = match dumpable_flag() {
        0 => false,
        1 => true,
        // It could not be set back.
        _ => return Sandbox::Unknown,
    };
    // SAFETY: a `sigset_t` is made of integers. The child has a stack of its own, which outlives it
    // because `CLONE_VFORK` stops this thread until it has ended. It only makes system calls, and
    // with every signal blocked it runs no handler: a `SIGSYS` that a filter raises just kills it.
    let child = unsafe {
        let (mut all, mut before) = mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let argument = ptr::without_provenance_mut(dumpable.into());
        let child = libc::clone(
            make_calls,
            top.cast(),
            libc::CLONE_VM | libc::CLONE_VFORK,
            argument,
        );
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
        child
    };
    if child < 0 {
        return Sandbox::Unknown;
    }
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    while unsafe { libc::waitpid(child, &raw mut status, libc::__WCLONE) } < 0 {
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            status = -1;
            break;
        }
    }
    if status == 0 {
        return Sandbox::Harmless;
    }
    // If the flag is unchanged, changing it may be the very call that killed the child.
    if dumpable && dumpable_flag() == 0 {
        set_dumpable(true);
    }
    if libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGSYS {
        Sandbox::Fatal
    } else {
        Sandbox::Unknown
    }
}

/// The child's whole life. `dumpable` is null if the process was not.
extern "C" fn make_calls(dumpable: *mut libc::c_void) -> libc::c_int {
    // Its death would otherwise dump the memory that it shares, and before Linux 5.16 also kill
    // everything that shares it. The flag belongs to that memory, so it is set back at once.
    if !set_dumpable(false) {
        return 1;
    }
    let calls = [
        libc::SYS_sched_setaffinity,
        libc::SYS_sched_getattr,
        libc::SYS_sched_setattr,
    ];
    for call in calls {
        // SAFETY: the kernel refuses these arguments, but only after the filter has seen the call.
        unsafe { libc::syscall(call, 0_usize, 0_usize, 0_usize, 0_usize) };
    }
    super::remove_timer_slack();
    if !dumpable.is_null() {
        set_dumpable(true);
    }
    0
}

fn dumpable_flag() -> libc::c_int {
    // SAFETY: the option takes no argument.
    unsafe { libc::prctl(libc::PR_GET_DUMPABLE, 0, 0, 0, 0) }
}

fn set_dumpable(dumpable: bool) -> bool {
    // SAFETY: this option takes one integer.
    unsafe {
        libc::prctl(
            libc::PR_SET_DUMPABLE,
            libc::c_ulong::from(dumpable),
            0,
            0,
            0,
        ) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::Status;

    fn status(no_new_privileges: u8, filters: u8) -> Status {
        Status::parse(&format!(
            "Name:\tSeccomp: 0\nPPid:\t7\nNoNewPrivs:\t{no_new_privileges}\nSeccomp:\t2\n\
             Seccomp_filters:\t{filters}\n"
        ))
    }

    #[test]
    fn a_filter_is_from_outside_if_the_program_cannot_have_added_it() {
        assert!(status(0, 1).is_filtered && status(0, 1).parent == 7);
        assert!(status(0, 1).is_from_outside(|| None));
        assert!(status(1, 1).is_from_outside(|| Some(status(1, 1))));
        assert!(!status(1, 2).is_from_outside(|| Some(status(1, 1))));
        assert!(!status(1, 1).is_from_outside(|| None));
        let old_kernel = || Status::parse("Seccomp:\t2\n");
        assert!(!old_kernel().is_from_outside(|| Some(old_kernel())));
    }
}
