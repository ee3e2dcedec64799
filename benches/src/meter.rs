//! Reads a whole process's CPU time, memory and context switches. Needs Linux.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result};

const SETTLE_STEP: Duration = Duration::from_millis(10);
const SETTLE_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Meter {
    pid: u32,
    clock: libc::clockid_t,
}

impl Meter {
    pub fn of(pid: u32) -> Result<Meter> {
        let clock = cpu_clock(pid).context("cannot open the process's CPU clock")?;
        Ok(Meter { pid, clock })
    }

    /// CPU time used by all the threads that the process has ever had.
    pub fn cpu(&self) -> Result<Duration> {
        read_clock(self.clock).context("cannot read the CPU clock")
    }

    /// CPU time once deferred work is done: after two steps in a row that were mostly idle.
    pub fn settled_cpu(&self) -> Result<Duration> {
        let started = Instant::now();
        let mut cpu = self.cpu()?;
        let mut quiet_steps = 0;
        while quiet_steps < 2 && started.elapsed() < SETTLE_LIMIT {
            thread::sleep(SETTLE_STEP);
            let before = std::mem::replace(&mut cpu, self.cpu()?);
            quiet_steps = if cpu - before < SETTLE_STEP / 5 {
                quiet_steps + 1
            } else {
                0
            };
        }
        Ok(cpu)
    }

    pub fn resident_bytes(&self) -> Result<i64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        Ok(number(&status, "VmRSS")? * 1024)
    }

    /// Context switches during the next `span`. A thread that ends in it counts as one.
    pub fn context_switches_over(&self, span: Duration) -> Result<i64> {
        let mut before = self.switches_by_thread()?;
        thread::sleep(span);
        let after = self.switches_by_thread()?.into_iter();
        let switches: i64 = after
            .map(|(id, count)| count - before.remove(&id).unwrap_or(0))
            .sum();
        Ok(switches + before.len() as i64)
    }

    fn switches_by_thread(&self) -> Result<HashMap<i64, i64>> {
        let mut switches = HashMap::new();
        for task in fs::read_dir(format!("/proc/{}/task", self.pid))? {
            if let Ok(status) = fs::read_to_string(task?.path().join("status")) {
                let count = number(&status, "voluntary_ctxt_switches")?
                    + number(&status, "nonvoluntary_ctxt_switches")?;
                switches.insert(number(&status, "Pid")?, count);
            }
        }
        Ok(switches)
    }
}

/// CPU time used by the calling thread.
pub fn thread_cpu() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).expect("every thread has a CPU clock")
}

fn read_clock(clock: libc::clockid_t) -> io::Result<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writes, and a stale clock id only gives an error.
    if unsafe { libc::clock_gettime(clock, &mut time) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The value of a `name: value` line in a file from `/proc`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

/// The same as a number, without its unit.
fn number(text: &str, name: &str) -> Result<i64> {
    let value = field(text, name).with_context(|| format!("the kernel reports no {name}"))?;
    Ok(value.trim_end_matches(" kB").parse()?)
}

#[cfg(target_os = "linux")]
fn cpu_clock(pid: u32) -> io::Result<libc::clockid_t> {
    let mut clock = 0;
    // SAFETY: `clock` is valid for writes, and an unknown process only gives an error.
    match unsafe { libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) } {
        0 => Ok(clock),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

#[cfg(not(target_os = "linux"))]
fn cpu_clock(_pid: u32) -> io::Result<libc::clockid_t> {
    Err(io::Error::other("the benchmarks need Linux"))
}
