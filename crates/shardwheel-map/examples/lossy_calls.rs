//! A client with thousands of requests in flight, over a UDP link that loses packets.
//!
//! Each request waits in an `ExpiryMap`. Its reply removes it. If it expires first, it is sent again
//! with a longer wait, and after the last attempt it times out. Whoever takes a request out of the
//! map decides its fate, so it ends exactly once, however replies and timeouts race.
//!
//! `cargo run --release --example lossy_calls`

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use shardwheel_map::ExpiryMap;

const REQUESTS: u64 = 20_000;
const IN_FLIGHT: u64 = 2_000;
const ATTEMPTS: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(20);
/// The share of packets that the link loses, in each direction.
const LOSS: f64 = 0.2;

/// How often a thread that waits for a packet checks whether it should stop.
const STOP_CHECK: Duration = Duration::from_millis(50);
/// If no request ends for this long, one has been lost.
const PATIENCE: Duration = Duration::from_secs(30);

enum Outcome {
    Reply { attempts: u32 },
    Timeout,
}

/// A request that is waiting for its reply.
struct Call {
    attempts: u32,
    ended: Sender<(u64, Outcome)>,
}

struct Client {
    socket: UdpSocket,
    calls: ExpiryMap<u64, Call>,
}

impl Client {
    fn new(socket: UdpSocket) -> Arc<Self> {
        Arc::new_cyclic(|client: &Weak<Self>| {
            // The client owns the map and so its callback, which must not own the client in turn.
            let client = client.clone();
            let on_expire = move |id, call| {
                if let Some(client) = client.upgrade() {
                    client.on_expire(id, call);
                }
            };
            let calls = ExpiryMap::new(shardwheel::global(), on_expire);
            Self { socket, calls }
        })
    }

    fn send(&self, id: u64, mut call: Call) {
        // The wait doubles each time. Jitter keeps requests that were lost together from being
        // sent again together.
        let wait = (FIRST_WAIT * (1 << call.attempts)).mul_f64(0.5 + fastrand::f64());
        call.attempts += 1;
        // Insert first, or the reply could arrive and find no call.
        self.calls.insert(id, call, wait);
        // A packet that cannot be sent is one more that is lost.
        _ = self.socket.send(&id.to_be_bytes());
    }

    fn on_expire(&self, id: u64, call: Call) {
        if call.attempts < ATTEMPTS {
            self.send(id, call);
        } else {
            _ = call.ended.send((id, Outcome::Timeout));
        }
    }

    fn on_reply(&self, id: u64) {
        // A second reply finds no call, and nor does one that comes after the timeout.
        if let Some(Call { attempts, ended }) = self.calls.remove(&id) {
            _ = ended.send((id, Outcome::Reply { attempts }));
        }
    }
}

/// Gives `on_packet` the id in each packet that survives the link, until `stop` is set.
fn receive(socket: &UdpSocket, stop: &AtomicBool, on_packet: impl Fn(u64)) -> io::Result<()> {
    socket.set_read_timeout(Some(STOP_CHECK))?;
    let mut packet = [0; 8];
    while !stop.load(Relaxed) {
        match socket.recv(&mut packet) {
            Ok(8) if fastrand::f64() >= LOSS => on_packet(u64::from_be_bytes(packet)),
            Ok(_) => {}
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted => {}
                _ => return Err(error),
            },
        }
    }
    Ok(())
}

/// How the requests ended.
struct Tally {
    has_ended: Vec<bool>,
    at_first_attempt: u64,
    after_retries: u64,
    timeouts: u64,
}

impl Tally {
    fn wait_for_one(&mut self, endings: &Receiver<(u64, Outcome)>) -> Result<(), String> {
        let Ok((id, outcome)) = endings.recv_timeout(PATIENCE) else {
            return Err("a request never ended".to_owned());
        };
        if std::mem::replace(&mut self.has_ended[id as usize], true) {
            return Err(format!("request {id} ended twice"));
        }
        match outcome {
            Outcome::Reply { attempts: 1 } => self.at_first_attempt += 1,
            Outcome::Reply { .. } => self.after_retries += 1,
            Outcome::Timeout => self.timeouts += 1,
        }
        Ok(())
    }
}

fn make_requests(client: &Client) -> Result<Tally, String> {
    let (ended, endings) = mpsc::channel();
    let mut tally = Tally {
        has_ended: vec![false; REQUESTS as usize],
        at_first_attempt: 0,
        after_retries: 0,
        timeouts: 0,
    };
    for id in 0..REQUESTS {
        if id >= IN_FLIGHT {
            tally.wait_for_one(&endings)?;
        }
        let ended = ended.clone();
        client.send(id, Call { attempts: 0, ended });
    }
    for _ in 0..IN_FLIGHT {
        tally.wait_for_one(&endings)?;
    }
    Ok(tally)
}

fn main() -> Result<(), Box<dyn Error>> {
    let server = UdpSocket::bind("127.0.0.1:0")?;
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.connect(server.local_addr()?)?;
    server.connect(socket.local_addr()?)?;
    let client = Client::new(socket);

    let start = Instant::now();
    let stop = AtomicBool::new(false);
    let tally = thread::scope(|scope| -> Result<Tally, Box<dyn Error>> {
        let echo = |id: u64| _ = server.send(&id.to_be_bytes());
        let (server, stop) = (&server, &stop);
        let serving = scope.spawn(move || receive(server, stop, echo));
        let reading = scope.spawn(|| receive(&client.socket, stop, |id| client.on_reply(id)));
        let tally = make_requests(&client);
        stop.store(true, Relaxed);
        serving.join().expect("the server does not panic")?;
        reading.join().expect("the reader does not panic")?;
        Ok(tally?)
    })?;

    if !client.calls.is_empty() || tally.at_first_attempt == 0 || tally.after_retries == 0 {
        return Err("calls were left over, or the link carried nothing".into());
    }
    println!(
        "{REQUESTS} requests each ended once, in {:.1?}: {} answered at once, {} after retries, {} timed out",
        start.elapsed(),
        tally.at_first_attempt,
        tally.after_retries,
        tally.timeouts,
    );
    Ok(())
}
