//! Finding HTTP/2's frames in one direction of a connection, whose bytes pass in pieces of any size.
//!
//! It only watches (RFC 9113, 4.1 and 6). hyper checks the frames, and ends a connection that sends
//! a bad one.

const HEADER_SIZE: usize = 9;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];

/// A `GOAWAY` with no error and the highest last stream, so it refuses none (RFC 9113, 6.8).
pub(super) const FIRST_GO_AWAY: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\x7f\xff\xff\xff\0\0\0\0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Event {
    Headers {
        stream: u32,
    },
    /// Some of a `DATA` frame's payload has passed.
    Data {
        stream: u32,
        size: u32,
    },
    /// The last byte of a frame with `END_STREAM` has passed.
    End {
        stream: u32,
    },
    Reset {
        stream: u32,
    },
    InitialWindow {
        size: u32,
    },
    WindowUpdate {
        stream: u32,
        increment: u32,
    },
    GoAway {
        last_stream: u32,
    },
}

#[derive(Debug, Default)]
pub(super) struct FrameReader {
    /// The frame's header, and then the field of its payload that is being read.
    buffer: [u8; HEADER_SIZE + 6],
    filled: usize,
    /// How much of the frame's payload has passed.
    offset: usize,
}

impl FrameReader {
    pub(super) fn read(&mut self, mut bytes: &[u8], mut report: impl FnMut(Event)) {
        while !bytes.is_empty() {
            if self.filled < HEADER_SIZE {
                let count = self.fill(bytes, HEADER_SIZE);
                bytes = &bytes[count..];
                if self.filled < HEADER_SIZE {
                    return;
                }
                self.begin_frame(&mut report);
            } else {
                let left = self.length() - self.offset;
                let count = self.read_payload(&bytes[..left.min(bytes.len())], &mut report);
                bytes = &bytes[count..];
                self.offset += count;
            }
            if self.offset == self.length() {
                self.end_frame(&mut report);
            }
        }
    }

    /// Whether any frame may come next. The frames of one block of headers must be adjacent.
    pub(super) fn is_between_frames(&self) -> bool {
        // The buffer still holds the last frame's header.
        let is_in_headers =
            matches!(self.kind(), HEADERS | CONTINUATION) && self.flags() & END_HEADERS == 0;
        self.filled == 0 && !is_in_headers
    }

    /// Copies from `bytes` until the buffer holds `goal`, and gives how many it took.
    fn fill(&mut self, bytes: &[u8], goal: usize) -> usize {
        let count = bytes.len().min(goal - self.filled);
        self.buffer[self.filled..][..count].copy_from_slice(&bytes[..count]);
        self.filled += count;
        count
    }

    fn begin_frame(&self, report: &mut impl FnMut(Event)) {
        let stream = self.stream();
        match self.kind() {
            HEADERS => report(Event::Headers { stream }),
            RST_STREAM => report(Event::Reset { stream }),
            _ => {}
        }
    }

    /// Gives how many of `bytes` it took.
    fn read_payload(&mut self, bytes: &[u8], report: &mut impl FnMut(Event)) -> usize {
        let stream = self.stream();
        let field_size = match self.kind() {
            SETTINGS => 6,
            GOAWAY | WINDOW_UPDATE if self.offset < 4 => 4,
            DATA => {
                let size = bytes.len() as u32;
                report(Event::Data { stream, size });
                return bytes.len();
            }
            _ => return bytes.len(),
        };
        let count = self.fill(bytes, HEADER_SIZE + field_size);
        if self.filled == HEADER_SIZE + field_size {
            // Each of these fields ends in a number.
            let number = self.number_at(self.filled - 4);
            self.filled = HEADER_SIZE;
            match self.kind() {
                GOAWAY => report(Event::GoAway {
                    last_stream: number,
                }),
                WINDOW_UPDATE => report(Event::WindowUpdate {
                    stream,
                    increment: number,
                }),
                _ if self.buffer[HEADER_SIZE..].starts_with(&INITIAL_WINDOW_SIZE) => {
                    report(Event::InitialWindow { size: number });
                }
                _ => {}
            }
        }
        count
    }

    fn end_frame(&mut self, report: &mut impl FnMut(Event)) {
        if matches!(self.kind(), DATA | HEADERS) && self.flags() & END_STREAM != 0 {
            let stream = self.stream();
            report(Event::End { stream });
        }
        self.filled = 0;
        self.offset = 0;
    }

    fn length(&self) -> usize {
        u32::from_be_bytes([0, self.buffer[0], self.buffer[1], self.buffer[2]]) as usize
    }

    fn kind(&self) -> u8 {
        self.buffer[3]
    }

    fn flags(&self) -> u8 {
        self.buffer[4]
    }

    fn stream(&self) -> u32 {
        self.number_at(5)
    }

    /// A 31-bit number. Its top bit is reserved.
    fn number_at(&self, start: usize) -> u32 {
        let bytes = std::array::from_fn(|index| self.buffer[start + index]);
        u32::from_be_bytes(bytes) & (u32::MAX >> 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
    }

    #[test]
    fn the_events_are_the_same_however_the_bytes_are_split() {
        let bytes = [
            frame(SETTINGS, 0, 0, &[0, 3, 0, 0, 0, 9, 0, 4, 0, 0, 1, 0]),
            frame(SETTINGS, 1, 0, &[]),
            // A ping's acknowledgement has the same flag as the end of a stream.
            frame(6, 1, 0, b"pingping"),
            frame(HEADERS, 0, 1, b"head"),
            frame(DATA, 0, 1, b"x"),
            frame(DATA, END_STREAM, 1, &[]),
            frame(WINDOW_UPDATE, 0, 1, &[128, 0, 0, 7]),
            frame(RST_STREAM, 0, 3, &[0, 0, 0, 8]),
            frame(GOAWAY, 0, 0, b"\0\0\0\x05\0\0\0\0debug"),
            frame(HEADERS, END_STREAM, 5, b"head"),
        ]
        .concat();
        let expected = [
            Event::InitialWindow { size: 256 },
            Event::Headers { stream: 1 },
            Event::Data { stream: 1, size: 1 },
            Event::End { stream: 1 },
            Event::WindowUpdate {
                stream: 1,
                increment: 7,
            },
            Event::Reset { stream: 3 },
            Event::GoAway { last_stream: 5 },
            Event::Headers { stream: 5 },
            Event::End { stream: 5 },
        ];
        for size in 1..=bytes.len() {
            let mut reader = FrameReader::default();
            let mut events = Vec::new();
            for piece in bytes.chunks(size) {
                reader.read(piece, |event| events.push(event));
            }
            assert_eq!(events, expected, "in pieces of {size}");
        }
    }

    #[test]
    fn a_frame_that_is_too_short_for_its_field_does_not_hide_the_next() {
        let bytes = [
            frame(WINDOW_UPDATE, 0, 1, &[1, 2]),
            frame(SETTINGS, 0, 0, &[0, 4, 0]),
            frame(RST_STREAM, 0, 3, &[0; 4]),
        ];
        let mut events = Vec::new();
        FrameReader::default().read(&bytes.concat(), |event| events.push(event));
        assert_eq!(events, [Event::Reset { stream: 3 }]);
    }
}
