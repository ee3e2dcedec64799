//! `TimeoutStream` on real sockets. The tests on the paused clock pin down its exact timing.

use std::io::ErrorKind::TimedOut;
use std::io::{IoSlice, Read};

use shardwheel_tokio::io::TimeoutStream;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, repeat, split};

use crate::support::{HOUR, connection, ms, on_both_runtimes};

#[test]
fn a_peer_that_never_reads_times_a_write_out() {
    on_both_runtimes(|| async {
        let (stream, _peer) = connection();
        let mut stream = TimeoutStream::new(stream).idle(HOUR).write_timeout(ms(20));
        let error = copy(&mut repeat(0), &mut stream).await.unwrap_err();
        let message = "write timeout: a write has waited for 20ms";
        assert_eq!((error.kind(), &*error.to_string()), (TimedOut, message));
    });
}

#[test]
fn both_halves_time_out_in_their_own_tasks() {
    on_both_runtimes(|| async {
        let (stream, _peer) = connection();
        let (mut reader, mut writer) = split(TimeoutStream::new(stream).idle(ms(20)));
        let read = tokio::spawn(async move { reader.read_u8().await });
        let write = tokio::spawn(async move { copy(&mut repeat(0), &mut writer).await });
        assert_eq!(read.await.unwrap().unwrap_err().kind(), TimedOut);
        assert_eq!(write.await.unwrap().unwrap_err().kind(), TimedOut);
    });
}

#[test]
fn a_vectored_write_stays_one_write() {
    on_both_runtimes(|| async {
        let (stream, mut peer) = connection();
        let mut stream = TimeoutStream::new(stream).idle(HOUR).write_timeout(HOUR);
        assert!(stream.is_write_vectored());
        let slices = [IoSlice::new(b"head "), IoSlice::new(b"body")];
        assert_eq!(stream.write_vectored(&slices).await.unwrap(), 9);
        stream.shutdown().await.unwrap();

        let mut received = String::new();
        peer.read_to_string(&mut received).unwrap();
        assert_eq!(received, "head body");
    });
}
