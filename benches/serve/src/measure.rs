//! Loading a server, and reading what that cost from `/proc`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::server::Server;

/// Within the usual limit of 1,024 descriptors.
const IDLE_CONNECTIONS: usize = 800;

/// The server's CPU time, the kernel's included, while wrk keeps 64 connections busy.
pub fn micros_per_request(server: &Server) -> Result<f64> {
    let before = cpu_time(server)?;
    let url = format!("http://{}/", server.address);
    let wrk = Command::new("wrk")
        .args(["-t1", "-c64", "-d1s", &url])
        .output();
    let wrk = wrk.map_err(|error| format!("could not run wrk: {error}"))?;
    let spent = cpu_time(server)? - before;

    let report = String::from_utf8(wrk.stdout)?;
    let has_errors = report.contains("Socket errors") || report.contains("Non-2xx");
    let count = report
        .lines()
        .find_map(|line| line.split_once(" requests in "));
    let requests: u32 = match count {
        Some((count, _)) if !has_errors => count.trim().parse()?,
        _ => return Err(format!("wrk's requests failed:\n{report}").into()),
    };
    Ok(spent.as_secs_f64() * 1e6 / f64::from(requests))
}

/// What a kept-alive connection that has had one request adds to the server's resident memory.
pub fn kib_per_idle_connection(server: &Server) -> Result<f64> {
    // The first connections also pay for the code that they touch.
    let _first = idle_connections(server, 50)?;
    let before = resident_kib(server)?;
    let _idle = idle_connections(server, IDLE_CONNECTIONS)?;
    Ok((resident_kib(server)? - before) / IDLE_CONNECTIONS as f64)
}

fn idle_connections(server: &Server, count: usize) -> Result<Vec<TcpStream>> {
    let mut sockets = Vec::new();
    for _ in 0..count {
        let mut socket = TcpStream::connect(server.address)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        socket.write_all(b"GET / HTTP/1.1\r\nhost: bench\r\n\r\n")?;
        let mut response = [0; 256];
        let length = socket.read(&mut response)?;
        if !response[..length].ends_with(b"hello") {
            return Err("the server did not answer".into());
        }
        sockets.push(socket);
    }
    Ok(sockets)
}

fn cpu_time(server: &Server) -> Result<Duration> {
    let mut nanos = 0;
    for thread in fs::read_dir(format!("/proc/{}/task", server.child.id()))? {
        let counts = fs::read_to_string(thread?.path().join("schedstat"))?;
        let on_cpu = counts.split(' ').next().unwrap_or_default();
        nanos += on_cpu.parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanos))
}

fn resident_kib(server: &Server) -> Result<f64> {
    let totals = fs::read_to_string(format!("/proc/{}/smaps_rollup", server.child.id()))?;
    let resident = totals.lines().find_map(|line| line.strip_prefix("Rss:"));
    let resident = resident.ok_or("/proc shows no resident size")?;
    Ok(resident.trim_end_matches("kB").trim().parse()?)
}
