//! A hyper server whose header and handler timeouts both use the subject's timer.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use shardwheel::Timer;
use shardwheel_hyper::HyperTimer;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::{mark, start_engine};
use crate::job::{BEGIN, END, Job, Reply};
use crate::timers::TIMEOUT;

const HANDLER_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves until the runner answers [`END`], which it does when its load has finished.
pub fn serve(job: &Job, runtime: &Runtime) -> Result<Reply> {
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    println!("{}", listener.local_addr()?.port());
    let mut http = http1::Builder::new();
    http.header_read_timeout(TIMEOUT);
    let timer = if job.subject.is_peer() {
        http.timer(TokioTimer::new());
        None
    } else {
        let timer: &Timer = Box::leak(Box::new(start_engine(job)?));
        http.timer(HyperTimer::new(timer.clone()));
        Some(timer)
    };
    runtime.spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.expect("the listener stays open");
            stream.set_nodelay(true).expect("the socket is TCP");
            let service = service_fn(move |_| respond(timer));
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
        }
    });
    mark(BEGIN)?;
    mark(END)?;
    Ok(Reply::default())
}

async fn respond(timer: Option<&Timer>) -> Result<Response<String>, Infallible> {
    // A timeout around a future that is ready at once would never be armed.
    let handler = tokio::task::yield_now();
    let in_time = match timer {
        Some(timer) => timer.timeout(HANDLER_TIMEOUT, handler).await.is_ok(),
        None => tokio::time::timeout(HANDLER_TIMEOUT, handler).await.is_ok(),
    };
    let mut response = Response::new("hello\n".to_owned());
    if !in_time {
        *response.status_mut() = StatusCode::GATEWAY_TIMEOUT;
    }
    Ok(response)
}
