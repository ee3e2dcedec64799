//! A hyper server whose header and handler timeouts both use the subject's timer.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::child::mark;
use crate::job::{BEGIN, END, Job, Reply};
use crate::timers::{Sleeper, TIMEOUT, Timeouts};

const HANDLER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long each of the other tasks sleeps, so a tenth of them wake each second.
const OTHERS_PERIOD: Duration = Duration::from_secs(10);

/// Serves until the runner answers [`END`], which it does when its load has finished. Beside the
/// server are `job.live` other tasks that sleep, and the reply counts their wakes.
pub fn run<T: Timeouts + Sleeper>(
    job: &Job,
    runtime: &Runtime,
    timeouts: &T,
    header_timer: impl hyper::rt::Timer + Send + Sync + 'static,
) -> Result<Reply> {
    let wakes = start_others(job.live, runtime, timeouts);
    let mut http = http1::Builder::new();
    http.timer(header_timer).header_read_timeout(TIMEOUT);
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    println!("{}", listener.local_addr()?.port());
    // Borrowed by every request, which then has no reference count to change.
    let timeouts: &T = Box::leak(Box::new(timeouts.clone()));
    runtime.spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.expect("the listener stays open");
            stream.set_nodelay(true).expect("the socket is TCP");
            let service = service_fn(move |_| respond(timeouts));
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
        }
    });
    mark(BEGIN)?;
    let wakes_before = wakes.load(Relaxed);
    mark(END)?;
    Ok(Reply {
        ops: wakes.load(Relaxed) - wakes_before,
        ..Reply::default()
    })
}

async fn respond<T: Timeouts>(timeouts: &T) -> Result<Response<String>, Infallible> {
    // A timeout around a future that is ready at once would never be armed.
    let handler = tokio::task::yield_now();
    let handled = T::in_time(timeouts.timeout(HANDLER_TIMEOUT, handler).await);
    let mut response = Response::new("hello\n".to_owned());
    if handled.is_none() {
        *response.status_mut() = StatusCode::GATEWAY_TIMEOUT;
    }
    Ok(response)
}

/// Starts tasks that sleep over and over, out of step with each other. Returns once all have
/// started, with the count of their wakes.
fn start_others(
    count: usize,
    runtime: &Runtime,
    sleeper: &(impl Sleeper + Clone),
) -> &'static AtomicU64 {
    static STARTED: AtomicU64 = AtomicU64::new(0);
    static WAKES: AtomicU64 = AtomicU64::new(0);

    let mut rng = Rng::with_seed(0);
    for _ in 0..count {
        let (sleeper, mut delay) = (sleeper.clone(), OTHERS_PERIOD.mul_f64(rng.f64()));
        runtime.spawn(async move {
            STARTED.fetch_add(1, Relaxed);
            loop {
                sleeper.after(delay).await;
                WAKES.fetch_add(1, Relaxed);
                delay = OTHERS_PERIOD;
            }
        });
    }
    while STARTED.load(Relaxed) < count as u64 {
        thread::sleep(Duration::from_millis(5));
    }
    &WAKES
}
