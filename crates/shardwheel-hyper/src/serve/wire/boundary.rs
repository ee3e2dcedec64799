//! Whether the HTTP/1 bytes that hyper has read stop at the end of a request.
//!
//! hyper shows neither its buffer nor its place in a message. So the wire keeps the last bytes that
//! hyper has read, and counts how many have come since the last byte of a body's data. hyper gives data
//! out as slices of its buffer, so a slice's address says where in the last read it lay.
//!
//! If a slice lay anywhere else, the count is unknown, and no body is taken to have ended because of it.

use std::ops::Range;

use super::is_line_end;

const EMPTY_LINE: u32 = u32::from_be_bytes(*b"\r\n\r\n");
/// The line end that follows each chunk's data.
const CHUNK_END: usize = 2;

#[derive(Debug)]
pub(super) struct Boundary {
    /// The last four bytes that hyper has read.
    tail: u32,
    /// The addresses that the last read filled.
    last_read: Range<usize>,
    /// How many bytes hyper has read since the last data that the app took, or else since it began.
    since_data: Option<usize>,
}

impl Default for Boundary {
    fn default() -> Self {
        Self {
            tail: 0,
            last_read: 0..0,
            since_data: Some(0),
        }
    }
}

impl Boundary {
    /// `bytes` must lie in hyper's own buffer.
    #[inline]
    pub(super) fn note_read(&mut self, bytes: &[u8]) {
        if let Some(last) = bytes.last_chunk() {
            self.tail = u32::from_be_bytes(*last);
        } else {
            for &byte in bytes {
                self.tail = (self.tail << 8) | u32::from(byte);
            }
        }
        let start = bytes.as_ptr().addr();
        self.last_read = start..start + bytes.len();
        if let Some(count) = &mut self.since_data {
            *count = count.saturating_add(bytes.len());
        }
    }

    /// A body begins, as if after a chunk. So the head's own empty line is not taken for the body's.
    pub(super) fn note_body(&mut self) {
        self.since_data = Some(CHUNK_END);
    }

    /// `data` is still alive, so no later read can have used its addresses.
    pub(super) fn note_data(&mut self, data: &[u8]) {
        let Range { start, end } = data.as_ptr_range();
        let is_in_last_read =
            self.last_read.start <= start.addr() && end.addr() <= self.last_read.end;
        self.since_data = is_in_last_read.then(|| self.last_read.end - end.addr());
    }

    /// Given that hyper has finished a request, and is waiting: whether it holds no part of the next.
    ///
    /// A head that ended in an empty line would be whole, and hyper would not be waiting for it.
    pub(super) fn is_between_requests(&self) -> bool {
        self.tail == EMPTY_LINE || self.since_data == Some(0)
    }

    /// Given that hyper has finished a request: whether it surely holds an unfinished head.
    ///
    /// hyper skips empty lines between requests, and lets a line end with no carriage return.
    #[inline]
    pub(super) fn is_in_head(&self) -> bool {
        let (tail, Some(count)) = (self.tail.to_be_bytes(), self.since_data) else {
            return false;
        };
        let since_data = &tail[tail.len().saturating_sub(count)..];
        let is_whole = tail.ends_with(b"\n\r\n") || tail.ends_with(b"\n\n");
        !is_whole && !since_data.iter().all(is_line_end)
    }

    /// Given that hyper is waiting, and the app has taken all of a body's data: whether the body has
    /// ended. Of the bytes between chunks, only the last chunk's or its trailers' hold an empty line.
    pub(super) fn is_after_last_chunk(&self) -> bool {
        self.tail == EMPTY_LINE && self.since_data.is_some_and(|count| count > CHUNK_END)
    }
}
