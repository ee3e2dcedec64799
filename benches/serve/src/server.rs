//! The servers, each in a child process.

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::{env, future};

use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::Result;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Shardwheel,
    /// `axum::serve(listener, app)`, which copies the routes for each connection.
    Axum,
    /// `axum::serve(listener, app.into_make_service())`, which shares them.
    AxumShared,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Shardwheel, Self::Axum, Self::AxumShared];

    pub fn name(self) -> &'static str {
        match self {
            Self::Shardwheel => "shardwheel",
            Self::Axum => "axum",
            Self::AxumShared => "axum, into_make_service",
        }
    }
}

/// The child's side. It prints its address, and serves until its standard input ends.
#[tokio::main(worker_threads = 1)]
pub async fn run(kind: Kind) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);

    let app = Router::new().route("/", get(async || "hello"));
    // Each is ready for a shutdown, as a real server is.
    let signal = future::pending();
    match kind {
        Kind::Shardwheel => {
            let server = shardwheel_hyper::serve(listener, app.into_make_service());
            tokio::spawn(server.with_graceful_shutdown(signal).into_future());
        }
        Kind::AxumShared => {
            let server = axum::serve(listener, app.into_make_service());
            tokio::spawn(server.with_graceful_shutdown(signal).into_future());
        }
        Kind::Axum => {
            let server = axum::serve(listener, app);
            tokio::spawn(server.with_graceful_shutdown(signal).into_future());
        }
    }
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

pub struct Server {
    pub child: Child,
    pub address: SocketAddr,
}

impl Server {
    pub fn start(kind: Kind) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .args(["--serve", kind.name()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().expect("it is piped")).read_line(&mut line)?;
        let address = line.trim().parse()?;
        Ok(Self { child, address })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // `wait` closes the child's standard input first.
        _ = self.child.wait();
    }
}
