//! Whose an entry is, in 32 bits. Asking the page's header would be a second cache miss.

const SHARD_BITS: u32 = 10;
pub(crate) const MAX_SHARDS: usize = 1 << SHARD_BITS;

#[derive(Clone, Copy)]
pub(crate) struct Tag(u32);

impl Tag {
    /// `engine` is not zero.
    pub(crate) fn new(engine: u64, shard: usize) -> Self {
        assert!(shard < MAX_SHARDS);
        let fits = engine < 1 << (u32::BITS - SHARD_BITS);
        let engine = if fits { engine as u32 } else { 0 };
        Self(engine << SHARD_BITS | shard as u32)
    }

    /// Whether it names this engine. After a process's first four million it names none.
    #[inline]
    pub(crate) fn names(self, engine: u64) -> bool {
        u64::from(self.0 >> SHARD_BITS) == engine
    }

    #[inline]
    pub(crate) fn shard(self) -> usize {
        self.0 as usize % MAX_SHARDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_that_does_not_fit_is_never_taken_for_another() {
        const LAST: u64 = (1 << 22) - 1;
        let engines = [1, 2, LAST, LAST + 1, LAST + 2, (1 << 32) + 1];
        for (engine, shard) in engines.into_iter().zip([0, 1023].into_iter().cycle()) {
            let tag = Tag::new(engine, shard);
            assert_eq!(tag.shard(), shard);
            for other in engines {
                assert_eq!(tag.names(other), other == engine && engine <= LAST);
            }
        }
    }
}
