//! Which HTTP/2 streams are open, and which of them the peer holds up by flow control.
//!
//! hyper tells neither. A tunnel, such as a WebSocket, bypasses the service once it is accepted, and
//! a peer that closes its windows makes no write wait. So both are read from the frames.

use std::collections::BTreeMap;

use super::frames::{Event, FIRST_GO_AWAY, FrameReader};

const DEFAULT_WINDOW: i64 = 65_535;

/// How many of the streams that the server has answered are in each condition.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::serve) struct StreamCounts {
    /// Not closed in both directions.
    pub(in crate::serve) open: usize,
    /// The response has not ended, and the peer would take more of it.
    pub(in crate::serve) flowing: usize,
    /// The response has not ended, and its window is used up.
    pub(in crate::serve) stalled: usize,
}

/// What a body that has waited for too long needs to know of its neighbours.
#[derive(Clone, Copy, Debug)]
pub(in crate::serve) struct Uploads {
    /// Grows when any stream's data comes, and when the connection's window opens again.
    pub(in crate::serve) progress: u64,
    /// Whether the connection's window lets the peer send.
    pub(in crate::serve) has_window: bool,
}

/// The `GOAWAY` that the wire sends ahead of hyper's.
///
/// hyper follows its own with a ping, and ignores any stream that comes after the answer. But a client
/// may answer the ping before it sends the requests that it had queued.
#[derive(Clone, Copy, Debug)]
enum GoAway {
    /// Not asked for, or sent.
    None,
    Wanted,
    /// These bytes of it are left.
    Writing(&'static [u8]),
}

#[derive(Debug)]
pub(super) struct Http2 {
    inbound: FrameReader,
    outbound: FrameReader,
    go_away: GoAway,
    pub(super) streams: Streams,
}

impl Http2 {
    /// For a connection whose preface has just been read.
    pub(super) fn new() -> Self {
        Self {
            inbound: FrameReader::default(),
            outbound: FrameReader::default(),
            go_away: GoAway::None,
            streams: Streams {
                by_id: BTreeMap::new(),
                counts: StreamCounts::default(),
                highest_id: 0,
                last_id: u32::MAX,
                initial_window: DEFAULT_WINDOW,
                send_window: DEFAULT_WINDOW,
                receive_window: DEFAULT_WINDOW,
                received: 0,
                unreturned: 0,
                sent: 0,
            },
        }
    }

    pub(super) fn note_read(&mut self, bytes: &[u8]) {
        self.inbound
            .read(bytes, |event| self.streams.note_received(event));
    }

    pub(super) fn go_away(&mut self) {
        self.go_away = GoAway::Wanted;
    }

    /// What must be written before anything of hyper's.
    pub(super) fn unsent_go_away(&mut self, may_begin: bool) -> Option<&'static [u8]> {
        if let GoAway::Wanted = self.go_away {
            // A later `GOAWAY` must not name a higher stream, so none may follow one of hyper's.
            let is_first = self.streams.last_id == u32::MAX;
            if may_begin && is_first && self.outbound.is_between_frames() {
                self.go_away = GoAway::Writing(FIRST_GO_AWAY);
            }
        }
        match self.go_away {
            GoAway::Writing(unsent) => Some(unsent),
            GoAway::None | GoAway::Wanted => None,
        }
    }

    pub(super) fn note_written(&mut self, bytes: &[u8]) {
        if let GoAway::Writing(unsent) = self.go_away {
            self.go_away = match &unsent[bytes.len()..] {
                [] => GoAway::None,
                left => GoAway::Writing(left),
            };
        }
        self.outbound
            .read(bytes, |event| self.streams.note_sent(event));
    }
}

#[derive(Debug)]
pub(super) struct Streams {
    /// hyper answers or resets each stream that the peer opens, so this is bounded as its own table is.
    by_id: BTreeMap<u32, Stream>,
    /// By the streams' own windows alone.
    counts: StreamCounts,
    highest_id: u32,
    /// After a `GOAWAY`, hyper ignores the streams above this.
    last_id: u32,
    initial_window: i64,
    send_window: i64,
    receive_window: i64,
    /// Grows with the requests' bodies. Pings and other control frames do not count.
    pub(super) received: u64,
    /// How many bytes of responses the peer has not given window back for. It may not have read them.
    pub(super) unreturned: u64,
    /// Grows with the responses.
    pub(super) sent: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Stream {
    /// The stream's window, less the initial window, which a setting can change for all streams.
    credit: i64,
    is_answered: bool,
    has_request_ended: bool,
    has_response_ended: bool,
}

impl Stream {
    fn is_closed(self) -> bool {
        self.has_request_ended && self.has_response_ended
    }

    /// What this stream adds to the counts.
    fn counts(self, initial_window: i64) -> StreamCounts {
        let is_sending = self.is_answered && !self.has_response_ended;
        let has_window = initial_window + self.credit > 0;
        StreamCounts {
            open: usize::from(self.is_answered && !self.is_closed()),
            flowing: usize::from(is_sending && has_window),
            stalled: usize::from(is_sending && !has_window),
        }
    }
}

impl StreamCounts {
    fn replace(&mut self, before: Self, after: Self) {
        self.open = self.open + after.open - before.open;
        self.flowing = self.flowing + after.flowing - before.flowing;
        self.stalled = self.stalled + after.stalled - before.stalled;
    }
}

impl Streams {
    pub(super) fn counts(&self) -> StreamCounts {
        if self.send_window > 0 {
            return self.counts;
        }
        StreamCounts {
            open: self.counts.open,
            flowing: 0,
            stalled: self.counts.stalled + self.counts.flowing,
        }
    }

    pub(super) fn uploads(&self) -> Uploads {
        Uploads {
            progress: self.received,
            has_window: self.receive_window > 0,
        }
    }

    fn note_received(&mut self, event: Event) {
        match event {
            Event::Headers { stream } => {
                if stream > self.highest_id && stream <= self.last_id {
                    self.highest_id = stream;
                    self.by_id.insert(stream, Stream::default());
                }
            }
            Event::Data { size, .. } => {
                self.received += 1;
                self.receive_window -= i64::from(size);
            }
            Event::End { stream } => self.update(stream, |stream| stream.has_request_ended = true),
            Event::Reset { stream } => self.reset(stream),
            Event::InitialWindow { size } => self.set_initial_window(size.into()),
            Event::WindowUpdate {
                stream: 0,
                increment,
            } => {
                self.send_window += i64::from(increment);
                self.unreturned = self.unreturned.saturating_sub(increment.into());
            }
            Event::WindowUpdate { stream, increment } => {
                self.update(stream, |stream| stream.credit += i64::from(increment));
            }
            Event::GoAway { .. } => {}
        }
    }

    fn note_sent(&mut self, event: Event) {
        match event {
            Event::Headers { stream } => {
                self.sent += 1;
                self.update(stream, |stream| stream.is_answered = true);
            }
            Event::Data { stream, size } => {
                self.sent += 1;
                self.send_window -= i64::from(size);
                self.unreturned += u64::from(size);
                self.update(stream, |stream| stream.credit -= i64::from(size));
            }
            Event::End { stream } => self.update(stream, |stream| stream.has_response_ended = true),
            Event::Reset { stream } => self.reset(stream),
            Event::WindowUpdate {
                stream: 0,
                increment,
            } => {
                self.received += u64::from(self.receive_window <= 0);
                self.receive_window += i64::from(increment);
            }
            Event::GoAway { last_stream } => self.last_id = last_stream,
            Event::WindowUpdate { .. } | Event::InitialWindow { .. } => {}
        }
    }

    fn update(&mut self, id: u32, change: impl FnOnce(&mut Stream)) {
        let Some(stream) = self.by_id.get_mut(&id) else {
            return;
        };
        let before = stream.counts(self.initial_window);
        change(stream);
        self.counts
            .replace(before, stream.counts(self.initial_window));
        if stream.is_closed() {
            self.by_id.remove(&id);
        }
    }

    fn reset(&mut self, id: u32) {
        self.update(id, |stream| {
            stream.has_request_ended = true;
            stream.has_response_ended = true;
        });
    }

    fn set_initial_window(&mut self, size: i64) {
        for stream in self.by_id.values() {
            self.counts
                .replace(stream.counts(self.initial_window), stream.counts(size));
        }
        self.initial_window = size;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_counts(streams: &Streams, [open, flowing, stalled]: [usize; 3]) {
        let expected = StreamCounts {
            open,
            flowing,
            stalled,
        };
        assert_eq!(streams.counts(), expected);
    }

    fn answered(ids: &[u32]) -> Streams {
        let mut streams = Http2::new().streams;
        for &stream in ids {
            streams.note_received(Event::Headers { stream });
            streams.note_sent(Event::Headers { stream });
        }
        streams
    }

    #[test]
    fn a_stream_is_stalled_by_its_own_window_or_by_the_connections() {
        let mut streams = answered(&[1, 3]);
        let send = |size| Event::Data { stream: 1, size };
        let grant = |stream, increment| Event::WindowUpdate { stream, increment };
        streams.note_received(Event::InitialWindow { size: 100 });
        streams.note_sent(send(99));
        assert_counts(&streams, [2, 2, 0]);
        streams.note_sent(send(1));
        assert_counts(&streams, [2, 1, 1]);
        streams.note_received(Event::InitialWindow { size: 0 });
        assert_counts(&streams, [2, 0, 2]);
        streams.note_received(grant(1, 1 << 20));
        assert_counts(&streams, [2, 1, 1]);
        streams.note_sent(send(65_435));
        assert_counts(&streams, [2, 0, 2]);
        streams.note_received(grant(0, 1));
        assert_counts(&streams, [2, 1, 1]);
    }

    #[test]
    fn a_stream_is_forgotten_however_it_ends_and_none_is_added_after_going_away() {
        let mut streams = answered(&[1, 3, 5]);
        streams.note_sent(Event::End { stream: 1 });
        assert_counts(&streams, [3, 2, 0]);
        streams.note_received(Event::End { stream: 1 });
        streams.note_received(Event::Reset { stream: 3 });
        streams.note_sent(Event::Reset { stream: 5 });
        streams.note_sent(Event::GoAway { last_stream: 5 });
        for stream in [5, 7] {
            streams.note_received(Event::Headers { stream });
        }
        assert_counts(&streams, [0, 0, 0]);
        assert!(streams.by_id.is_empty());
    }
}
