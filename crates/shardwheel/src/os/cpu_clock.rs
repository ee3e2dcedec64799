//! How much CPU time another thread has used. The pool uses this to find blocked threads.
//!
//! A thread gets its own [`CpuClock`], which any thread can then read. Reading opens no file, so it
//! works when the process has run out of descriptors.

pub(crate) use system::CpuClock;

#[cfg(all(
    any(
        target_os = "linux",
        target_os = "android",
        target_os = "freebsd",
        target_os = "dragonfly",
        target_os = "netbsd",
        target_os = "openbsd"
    ),
    not(miri)
))]
mod system {
    use std::time::Duration;

    pub(crate) struct CpuClock(libc::clockid_t);

    impl CpuClock {
        pub(crate) fn of_this_thread() -> Option<Self> {
            let mut clock = 0;
            // SAFETY: this thread is alive, and `clock` is valid for the write.
            let result =
                unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock) };
            if result == 0 { Some(Self(clock)) } else { None }
        }

        /// `None` once the thread has ended.
        pub(crate) fn read(&self) -> Option<Duration> {
            // SAFETY: all zeros is a valid `timespec`; some targets give it private padding.
            let mut time: libc::timespec = unsafe { std::mem::zeroed() };
            // SAFETY: `time` is valid for the write, and the system checks the clock's id.
            let result = unsafe { libc::clock_gettime(self.0, &raw mut time) };
            if result != 0 {
                return None;
            }
            Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
        }
    }
}

#[cfg(all(target_vendor = "apple", not(miri)))]
mod system {
    use std::time::Duration;

    pub(crate) struct CpuClock(libc::mach_port_t);

    impl CpuClock {
        pub(crate) fn of_this_thread() -> Option<Self> {
            // SAFETY: this thread is alive. The Mach port is borrowed from it, and needs no
            // release.
            Some(Self(unsafe {
                libc::pthread_mach_thread_np(libc::pthread_self())
            }))
        }

        pub(crate) fn read(&self) -> Option<Duration> {
            // SAFETY: the struct is made of integers.
            let mut info: libc::thread_basic_info = unsafe { std::mem::zeroed() };
            let flavor = libc::THREAD_BASIC_INFO as _;
            let mut count = libc::THREAD_BASIC_INFO_COUNT;
            // SAFETY: `count` is the size of `info`, and the system checks the port.
            let result = unsafe {
                libc::thread_info(self.0, flavor, (&raw mut info).cast(), &raw mut count)
            };
            let length = |time: libc::time_value_t| {
                Duration::new(time.seconds as u64, time.microseconds as u32 * 1000)
            };
            if result != libc::KERN_SUCCESS {
                return None;
            }
            Some(length(info.user_time) + length(info.system_time))
        }
    }
}

#[cfg(all(windows, not(miri)))]
mod system {
    use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
    use std::time::Duration;

    use windows_sys::Win32::Foundation::FILETIME;
    use windows_sys::Win32::System::Threading::{
        GetCurrentThreadId, GetThreadTimes, OpenThread, THREAD_QUERY_LIMITED_INFORMATION,
    };
    use windows_sys::Win32::System::WindowsProgramming::QueryThreadCycleTime;

    /// Windows does not say how fast its count of cycles runs. The pool needs only a rough rate.
    const CYCLES_PER_NANO: u64 = 3;

    pub(crate) struct CpuClock(OwnedHandle);

    impl CpuClock {
        pub(crate) fn of_this_thread() -> Option<Self> {
            // SAFETY: the calls have no preconditions, and give null or a handle that is ours.
            let handle = unsafe {
                let thread = OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, GetCurrentThreadId());
                HandleOrNull::from_raw_handle(thread)
            };
            OwnedHandle::try_from(handle).ok().map(Self)
        }

        /// `GetThreadTimes` moves only every 16 ms, so the count of cycles is preferred. Wine does
        /// not count cycles, and there the times must do.
        pub(crate) fn read(&self) -> Option<Duration> {
            let thread = self.0.as_raw_handle();
            let mut cycles = 0;
            // SAFETY: the handle is open, and `cycles` is valid for the write.
            if unsafe { QueryThreadCycleTime(thread, &raw mut cycles) } != 0 {
                return Some(Duration::from_nanos(cycles / CYCLES_PER_NANO));
            }
            let [created, exited, kernel, user] = &mut [FILETIME::default(); 4];
            // SAFETY: the handle is open, and each time is valid for the write.
            let read = unsafe { GetThreadTimes(thread, created, exited, kernel, user) } != 0;
            let nanos = |time: &FILETIME| {
                100 * (u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime))
            };
            if !read {
                return None;
            }
            Some(Duration::from_nanos(nanos(kernel) + nanos(user)))
        }
    }
}

/// With no clock, a thread that stays in one task is taken to be blocked.
#[cfg(any(
    not(any(
        target_os = "linux",
        target_os = "android",
        target_os = "freebsd",
        target_os = "dragonfly",
        target_os = "netbsd",
        target_os = "openbsd",
        target_vendor = "apple",
        windows
    )),
    miri
))]
mod system {
    pub(crate) enum CpuClock {}

    impl CpuClock {
        pub(crate) fn of_this_thread() -> Option<Self> {
            None
        }

        pub(crate) fn read(&self) -> Option<std::time::Duration> {
            match *self {}
        }
    }
}
