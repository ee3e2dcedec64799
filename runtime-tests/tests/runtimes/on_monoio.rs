//! monoio's wakers panic on any thread but their own, so its tasks need a port.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use monoio::io::AsyncReadRent;
use monoio::{IoUringDriver, LegacyDriver, RuntimeBuilder};
use shardwheel::Port;

use crate::{bounded, port};

struct Monoio;

impl port::Runtime for Monoio {
    fn detach(&self, task: impl Future<Output = ()> + 'static) {
        monoio::spawn(task);
    }

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> {
        monoio::time::sleep_until(deadline.into())
    }

    async fn read_byte(socket: UnixStream) {
        let mut socket = monoio::net::UnixStream::from_std(socket).unwrap();
        // io_uring fails a read of a non-blocking socket that has nothing yet.
        socket.readable(false).await.unwrap();
        assert_eq!(socket.read(Vec::with_capacity(1)).await.0.unwrap(), 1);
    }
}

/// A waker that any thread may use. It makes a socket readable, which monoio can wait for.
struct SocketWaker(UnixStream);

impl Wake for SocketWaker {
    fn wake(self: Arc<Self>) {
        // If the socket is full, the reader has a wake-up waiting already.
        _ = (&self.0).write(&[0]);
    }
}

/// `Port::run` gives the port its task's waker. A port that other threads use needs this instead.
async fn drive(mut port: Port) {
    let (writer, reader) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    reader.set_nonblocking(true).unwrap();
    let mut reader = monoio::net::UnixStream::from_std(reader).unwrap();
    let waker = Waker::from(Arc::new(SocketWaker(writer)));
    loop {
        let due = port.next_due(&waker);
        let woken = async {
            reader.readable(false).await.unwrap();
            reader.read(Vec::with_capacity(64)).await.0.unwrap();
        };
        match due {
            Some(due) => _ = monoio::time::timeout_at(due.into(), woken).await,
            None => woken.await,
        }
        port.run_due(usize::MAX);
    }
}

async fn another_thread_schedules_on_a_port() {
    let port = shardwheel::global().port();
    let timer = port.timer().clone();
    monoio::spawn(drive(port));

    // The loop has nothing to wait for, so only the socket can wake it.
    let (sender, ran_on) = oneshot::channel();
    thread::spawn(move || {
        let task = move || sender.send(thread::current().id()).unwrap();
        timer.schedule(Duration::from_millis(100), task).unwrap();
    });
    assert_eq!(ran_on.await, Ok(thread::current().id()));
}

async fn use_ports() {
    port::check(Monoio).await;
    another_thread_schedules_on_a_port().await;
}

#[test]
fn a_port_runs_on_the_epoll_driver() {
    bounded(|| {
        let builder = RuntimeBuilder::<LegacyDriver>::new().enable_timer();
        builder.build().unwrap().block_on(use_ports());
    });
}

#[test]
#[ignore = "needs io_uring"]
fn a_port_runs_on_io_uring() {
    bounded(|| {
        let builder = RuntimeBuilder::<IoUringDriver>::new().enable_timer();
        builder.build().unwrap().block_on(use_ports());
    });
}
