//! compio, through a port.

use std::os::unix::net::UnixStream;
use std::time::Instant;

use compio::driver::{DriverType, ProactorBuilder};
use compio::io::AsyncRead;

use crate::{bounded, port};

struct Compio;

impl port::Runtime for Compio {
    fn detach(&self, task: impl Future<Output = ()> + 'static) {
        compio::runtime::spawn(task).detach();
    }

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> {
        compio::time::sleep_until(deadline)
    }

    async fn read_byte(socket: UnixStream) {
        let mut socket = compio::net::UnixStream::from_std(socket).unwrap();
        assert_eq!(socket.read(Vec::with_capacity(1)).await.0.unwrap(), 1);
    }
}

#[test]
fn a_port_runs_on_the_epoll_driver() {
    bounded(|| {
        let (mut proactor, mut builder) =
            (ProactorBuilder::new(), compio::runtime::Runtime::builder());
        proactor.driver_type(DriverType::Poll);
        let runtime = builder.with_proactor(proactor).build().unwrap();
        runtime.block_on(port::check(Compio));
    });
}

#[test]
#[ignore = "needs io_uring"]
fn a_port_runs_on_io_uring() {
    bounded(|| {
        let runtime = compio::runtime::Runtime::new().unwrap();
        assert_eq!(runtime.driver_type(), DriverType::IoUring);
        runtime.block_on(port::check(Compio));
    });
}
