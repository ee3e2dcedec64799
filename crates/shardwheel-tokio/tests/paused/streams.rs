//! When each of a stream's limits passes.

use std::io::{self, IoSlice};

use shardwheel_tokio::io::TimeoutStream;
use shardwheel_tokio::time::{Duration, Instant, sleep, timeout};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, DuplexStream, duplex, split};

use crate::secs;

const IDLE: &str = "idle timeout: no byte has moved for 30s";
const READ: &str = "read timeout: a read has waited for 10s";
const WRITE: &str = "write timeout: a write has waited for 10s";

/// Asserts that `operation` times out with `message`, exactly `seconds` from now.
pub async fn fails<T>(seconds: u64, message: &str, operation: impl Future<Output = io::Result<T>>) {
    let start = Instant::now();
    let outcome = timeout(secs(3600), operation).await.expect("it hangs");
    let error = outcome.err().expect("it succeeded");
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    assert_eq!(error.to_string(), message);
    assert_eq!(start.elapsed(), secs(seconds));
}

/// A stream that can buffer one byte, and its peer.
fn pair() -> (TimeoutStream<DuplexStream>, DuplexStream) {
    let (stream, peer) = duplex(1);
    (TimeoutStream::new(stream), peer)
}

/// Has `peer` send a byte every `gap` seconds, `count` times, and then stay silent.
fn trickle(mut peer: DuplexStream, gap: u64, count: usize) {
    tokio::spawn(async move {
        for _ in 0..count {
            sleep(secs(gap)).await;
            peer.write_u8(7).await.unwrap();
        }
        std::future::pending::<()>().await;
    });
}

#[tokio::test(start_paused = true)]
async fn with_no_limit_or_an_endless_one_it_waits() {
    let (mut stream, _peer) = pair();
    assert!(timeout(secs(3600), stream.read_u8()).await.is_err());
    let mut stream = stream.idle(Duration::MAX).read_timeout(Duration::MAX);
    assert!(timeout(secs(3600), stream.read_u8()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn the_idle_limit_counts_from_the_last_byte() {
    let (stream, peer) = pair();
    trickle(peer, 29, 3);
    let mut stream = stream.idle(secs(30));
    fails(3 * 29 + 30, IDLE, stream.read_exact(&mut [0; 4])).await;
    // The next operation has the whole limit again.
    fails(30, IDLE, stream.read_u8()).await;
    stream.write_u8(1).await.unwrap();
    fails(30, IDLE, stream.read_u8()).await;
}

#[tokio::test(start_paused = true)]
async fn a_flush_or_an_empty_write_is_no_activity() {
    let (stream, _peer) = pair();
    let mut stream = stream.idle(secs(30));
    sleep(secs(20)).await;
    stream.flush().await.unwrap();
    assert_eq!(AsyncWriteExt::write(&mut stream, &[]).await.unwrap(), 0);
    fails(10, IDLE, stream.read_u8()).await;
}

#[tokio::test(start_paused = true)]
async fn the_read_limit_counts_only_while_a_read_waits() {
    let (stream, mut peer) = pair();
    let mut stream = stream.read_timeout(secs(10));
    sleep(secs(100)).await;
    fails(10, READ, stream.read_u8()).await;
    fails(10, READ, stream.read_u8()).await;

    peer.write_u8(1).await.unwrap();
    assert_eq!(stream.read_u8().await.unwrap(), 1);
    sleep(secs(100)).await;
    trickle(peer, 9, 3);
    fails(3 * 9 + 10, READ, stream.read_exact(&mut [0; 4])).await;
}

#[tokio::test(start_paused = true)]
async fn the_read_after_a_cancelled_one_carries_on_its_wait() {
    let (stream, _peer) = pair();
    let mut stream = stream.read_timeout(secs(10));
    assert!(timeout(secs(4), stream.read_u8()).await.is_err());
    fails(6, READ, stream.read_u8()).await;
}

#[tokio::test(start_paused = true)]
async fn the_write_limit_covers_every_kind_of_write() {
    let (stream, _peer) = duplex(1);
    let mut stream =
        TimeoutStream::new(BufWriter::with_capacity(4, stream)).write_timeout(secs(10));
    stream.write_all(b"abc").await.unwrap();
    fails(10, WRITE, stream.flush()).await;
    fails(10, WRITE, stream.shutdown()).await;
    fails(10, WRITE, stream.write_all(b"defg")).await;
    fails(10, WRITE, stream.write_vectored(&[IoSlice::new(b"defg")])).await;
}

#[tokio::test(start_paused = true)]
async fn neither_flushes_nor_reads_put_off_a_stuck_write() {
    let (stream, peer) = pair();
    trickle(peer, 1, 100);
    let mut stream = stream.write_timeout(secs(10));
    stream.write_u8(1).await.unwrap();
    let keep_trying = async {
        loop {
            if let Ok(written) = timeout(secs(3), stream.write_u8(2)).await {
                return written;
            }
            stream.flush().await?;
            stream.read_u8().await?;
        }
    };
    fails(10, WRITE, keep_trying).await;
}

#[tokio::test(start_paused = true)]
async fn a_flush_that_had_to_wait_is_activity() {
    let (stream, mut peer) = duplex(1);
    let mut stream = TimeoutStream::new(BufWriter::new(stream)).idle(secs(30));
    stream.write_all(b"ab").await.unwrap();
    let read_late = async {
        sleep(secs(20)).await;
        peer.read_u8().await
    };
    tokio::try_join!(stream.flush(), read_late).unwrap();
    fails(30, IDLE, stream.read_u8()).await;
}

#[tokio::test(start_paused = true)]
async fn one_halfs_bytes_keep_the_other_half_waiting() {
    let (stream, peer) = pair();
    trickle(peer, 29, 3);
    let (mut reader, mut writer) = split(stream.idle(secs(30)));
    let write = tokio::spawn(async move {
        fails(3 * 29 + 30, IDLE, writer.write_all(b"ab")).await;
    });
    fails(3 * 29 + 30, IDLE, reader.read_exact(&mut [0; 4])).await;
    write.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_half_times_out_though_the_other_polled_last_and_left() {
    let (stream, _peer) = pair();
    let (mut reader, mut writer) = split(stream.idle(secs(30)));
    let read = tokio::spawn(async move { fails(30, IDLE, reader.read_u8()).await });
    let write = async move { timeout(secs(1), writer.write_all(b"ab")).await };
    assert!(tokio::spawn(write).await.unwrap().is_err());
    read.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn bytes_that_the_other_half_is_about_to_read_count() {
    let (stream, mut peer) = pair();
    let (mut reader, mut writer) = split(stream.idle(secs(30)));
    writer.write_u8(1).await.unwrap();
    let mut read = Box::pin(reader.read_u8());
    let mut write = Box::pin(writer.write_u8(2));
    assert!(futures::poll!(&mut read).is_pending() && futures::poll!(&mut write).is_pending());

    peer.write_u8(7).await.unwrap();
    sleep(secs(31)).await;
    assert!(futures::poll!(&mut write).is_pending());
    assert_eq!(read.await.unwrap(), 7);
    fails(30, IDLE, write).await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_read_is_forgotten_once_its_limit_has_passed_but_only_once_between_two_bytes() {
    let (stream, mut peer) = pair();
    let mut stream = stream.read_timeout(secs(10));
    for pause in [10, 100] {
        for wait in [10, 0] {
            assert!(timeout(secs(1), stream.read_u8()).await.is_err());
            sleep(secs(pause)).await;
            fails(wait, READ, stream.read_u8()).await;
        }
        peer.write_u8(1).await.unwrap();
        stream.read_u8().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_write_or_flush_is_forgotten_likewise() {
    let (stream, mut peer) = duplex(1);
    let mut stream =
        TimeoutStream::new(BufWriter::with_capacity(4, stream)).write_timeout(secs(10));
    stream.write_all(b"abc").await.unwrap();
    for wait in [10, 0] {
        assert!(timeout(secs(1), stream.flush()).await.is_err());
        sleep(secs(100)).await;
        fails(wait, WRITE, stream.flush()).await;
    }
    let mut received = [0; 3];
    tokio::try_join!(stream.flush(), peer.read_exact(&mut received)).unwrap();
    for wait in [10, 0] {
        assert!(timeout(secs(1), stream.write_all(&[0; 8])).await.is_err());
        sleep(secs(100)).await;
        fails(wait, WRITE, stream.write_all(&[0; 8])).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_is_still_waiting_fails_when_the_clock_jumps_past_its_limit() {
    let (stream, _peer) = pair();
    let mut stream = stream.read_timeout(secs(10));
    let mut read = Box::pin(stream.read_u8());
    assert!(futures::poll!(&mut read).is_pending());
    tokio::time::advance(secs(100)).await;
    fails(0, READ, read).await;
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_keeps_dropping_reads_notices_a_dead_peer() {
    let (stream, _peer) = pair();
    let mut stream = stream.read_timeout(secs(10));
    let keep_trying = async {
        loop {
            if let Ok(read) = timeout(secs(1), stream.read_u8()).await {
                return read;
            }
            sleep(secs(19)).await;
        }
    };
    fails(40, READ, keep_trying).await;
}

/// The clock jumps, so the timer's wake comes only just before the next read.
#[tokio::test(start_paused = true)]
async fn a_write_after_the_limit_shows_that_a_read_was_dropped() {
    let (stream, mut peer) = duplex(8);
    let mut stream = TimeoutStream::new(stream).read_timeout(secs(10));
    for _ in 0..2 {
        for wait in [10, 0] {
            assert!(timeout(secs(1), stream.read_u8()).await.is_err());
            tokio::time::advance(secs(100)).await;
            stream.write_u8(1).await.unwrap();
            fails(wait, READ, stream.read_u8()).await;
        }
        peer.write_u8(1).await.unwrap();
        stream.read_u8().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn each_limit_can_be_set_and_removed_later() {
    let (stream, _peer) = pair();
    let mut stream = stream.idle(secs(1)).read_timeout(secs(1));
    stream.write_u8(1).await.unwrap();
    stream.set_idle(None);
    stream.set_read_timeout(Some(secs(10)));
    fails(10, READ, stream.read_u8()).await;
    stream.set_write_timeout(Some(secs(10)));
    fails(10, WRITE, stream.write_u8(1)).await;

    stream.set_read_timeout(None);
    stream.set_write_timeout(None);
    stream.set_idle(Some(secs(30)));
    fails(30, IDLE, stream.read_u8()).await;
    fails(30, IDLE, stream.write_u8(1)).await;
}
