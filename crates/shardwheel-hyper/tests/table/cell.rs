//! The table's cells, and what must happen in each.

use std::ops::Range;
use std::time::Duration;

/// The header, body, idle and write timeouts.
pub const LIMIT: Duration = Duration::from_secs(3);
/// The maximum age, or the time of the shutdown. The peer is then in the middle of its phase.
pub const EVENT: Duration = Duration::from_millis(500);
/// How long a slow handler takes. One is in flight beside each HTTP/2 cell.
pub const HANDLER: Duration = Duration::from_secs(5);
/// A peer does its part in so many steps.
pub const STEPS: usize = 10;

/// For the linger, the samples of the socket and the clock's ticks.
const SLACK: Duration = Duration::from_millis(1250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
    WebSocket1,
    WebSocket2,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Head,
    Upload,
    /// Waiting for a slow handler, or for a WebSocket's answer.
    Handler,
    Download,
    /// Between requests.
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    Prompt,
    /// Steady, but slower in all than any limit.
    Slow,
    /// Stops across the event, for less than any limit.
    Paused,
    /// Stops for good after its first step. Its host stays alive.
    Silent,
    /// Its host drops every packet after the first step.
    Vanished,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Close {
    Idle,
    Age,
    Shutdown,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub protocol: Protocol,
    pub phase: Phase,
    pub peer: Peer,
    pub close: Close,
}

#[derive(Debug)]
pub struct Expected {
    pub reasons: Vec<&'static str>,
    /// When the connection is reported.
    pub time: Range<Duration>,
}

impl Cell {
    pub fn all() -> Vec<Self> {
        use {Peer::*, Phase::*, Protocol::*};

        let mut cells = Vec::new();
        for protocol in [Http1, Http2, WebSocket1, WebSocket2] {
            let phases: &[Phase] = match protocol {
                Http1 | Http2 => &[Head, Upload, Handler, Download, Idle],
                WebSocket1 | WebSocket2 => &[Upload, Handler, Download],
            };
            for &phase in phases {
                for peer in [Prompt, Slow, Paused, Silent, Vanished] {
                    cells.extend(
                        [Close::Idle, Close::Age, Close::Shutdown].map(|close| Self {
                            protocol,
                            phase,
                            peer,
                            close,
                        }),
                    );
                }
            }
        }
        cells
    }

    pub fn is_http2(self) -> bool {
        matches!(self.protocol, Protocol::Http2 | Protocol::WebSocket2)
    }

    fn is_websocket(self) -> bool {
        matches!(self.protocol, Protocol::WebSocket1 | Protocol::WebSocket2)
    }

    /// How long the peer waits before `step`, which is not the first. `None` means for good.
    pub fn delay_before(self, step: usize) -> Option<Duration> {
        let millis = match (self.peer, step) {
            (Peer::Vanished, _) => return None,
            // Silence is no fault while the app has the turn, or on a WebSocket.
            (Peer::Silent, _) if self.phase == Phase::Handler => 0,
            (Peer::Silent, 1) if self.is_websocket() && self.phase == Phase::Upload => 5000,
            (Peer::Silent, 1) => return None,
            // A head has one limit for all its parts.
            (Peer::Slow, _) if self.phase == Phase::Head => 250,
            (Peer::Slow, _) => 500,
            (Peer::Prompt, 1) => 650,
            (Peer::Paused, 1) => 1200,
            _ => 0,
        };
        Some(Duration::from_millis(millis))
    }

    pub fn expected(self) -> Expected {
        if self.peer == Peer::Vanished {
            return self.expected_of_vanished();
        }
        // No HTTP/2 connection may close before its neighbour has been answered.
        let neighbour = if self.is_http2() {
            HANDLER
        } else {
            Duration::ZERO
        };
        let exactly = |reason, time: Duration| Expected {
            reasons: vec![reason],
            time: time..time + SLACK,
        };
        let is_silent = self.delay_before(1).is_none();
        match self.phase {
            Phase::Head if is_silent && !self.is_http2() && self.close != Close::Shutdown => {
                exactly("header_timeout", LIMIT)
            }
            Phase::Upload if is_silent => exactly("body_timeout", LIMIT.max(neighbour)),
            Phase::Download if is_silent => exactly("write_timeout", neighbour + LIMIT),
            _ => self.expected_of_graceful_close(neighbour, is_silent),
        }
    }

    fn expected_of_graceful_close(self, neighbour: Duration, is_silent: bool) -> Expected {
        // HTTP/1 announces its age on a response, and these have none that begins after the event.
        let is_unannounced = !self.is_http2() && (self.phase == Phase::Download || is_silent);
        let reason = match self.close {
            Close::Shutdown => "shutdown",
            _ if self.protocol == Protocol::WebSocket1 => "finished",
            Close::Age if !is_unannounced => "max_age",
            Close::Age | Close::Idle => "idle_timeout",
        };
        let steps = (1..STEPS).map_while(|step| self.delay_before(step)).sum();
        let work = if self.phase == Phase::Handler {
            HANDLER
        } else {
            steps
        };
        let last_activity = work.max(neighbour).max(EVENT);
        // The client that sends an HTTP/2 head in parts is the only one to ignore GOAWAY.
        let ignores_close = self.protocol == Protocol::Http2 && self.phase == Phase::Head;
        let wait = match reason {
            "shutdown" => Duration::from_secs(1),
            "idle_timeout" => LIMIT * (1 + u32::from(ignores_close)),
            _ => LIMIT * u32::from(ignores_close),
        };
        let earliest = if reason == "idle_timeout" {
            neighbour + LIMIT
        } else {
            neighbour.max(EVENT)
        };
        Expected {
            reasons: vec![reason],
            time: earliest..last_activity + wait + SLACK,
        }
    }

    fn expected_of_vanished(self) -> Expected {
        let is_http1 = self.protocol == Protocol::Http1;
        let mut reasons = match self.phase {
            Phase::Download => vec!["write_timeout"],
            Phase::Head | Phase::Idle if is_http1 && self.close == Close::Shutdown => {
                vec!["shutdown"]
            }
            Phase::Head if is_http1 => vec!["header_timeout"],
            Phase::Idle if is_http1 => vec!["idle_timeout"],
            Phase::Upload if is_http1 => vec!["body_timeout"],
            // The answer to the body that timed out, or the GOAWAY, is waiting for the peer.
            Phase::Upload if self.protocol == Protocol::Http2 => vec!["write_timeout"],
            _ if self.is_http2() && self.close != Close::Idle => vec!["write_timeout"],
            _ => vec![],
        };
        // Keep-alive runs on the real clock, and so may come first wherever no byte is waiting.
        if self.phase != Phase::Download {
            reasons.push("peer_lost");
        }
        // At worst a body times out, and then the answer to it does.
        Expected {
            reasons,
            time: EVENT..2 * LIMIT + SLACK,
        }
    }
}
