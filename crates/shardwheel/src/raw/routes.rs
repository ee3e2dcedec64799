//! Which shard a thread uses.

/// For each core, the shards that serve it.
pub(crate) struct Routes {
    by_core: Vec<Vec<usize>>,
    pub(crate) shards: usize,
}

impl Routes {
    /// `homes` has a core for each shard, if cores are known. Cores of `allowed` that are nobody's
    /// home are dealt out among the shards.
    pub(crate) fn new(homes: &[Option<usize>], allowed: &[usize]) -> Self {
        let cores = homes.iter().flatten().chain(allowed).max();
        let mut by_core = vec![Vec::new(); cores.map_or(0, |last| last + 1)];
        for (shard, home) in homes.iter().enumerate() {
            if let &Some(core) = home {
                by_core[core].push(shard);
            }
        }
        let mut deal = (0..homes.len()).cycle();
        for &core in allowed {
            if by_core[core].is_empty() {
                by_core[core].extend(deal.next());
            }
        }
        Self {
            by_core,
            shards: homes.len(),
        }
    }

    /// The shard for thread number `thread`, when it is on `core`.
    pub(crate) fn shard(&self, core: Option<usize>, thread: usize) -> usize {
        match core
            .and_then(|core| self.by_core.get(core))
            .map(Vec::as_slice)
        {
            Some(&[only]) => only,
            Some([]) | None => thread % self.shards,
            Some(several) => several[thread % several.len()],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_uses_its_own_shards_and_the_rest_are_dealt_out() {
        let routes = Routes::new(&[Some(4), Some(2), Some(4)], &[1, 2, 3, 4]);
        let shards = |thread| [1, 2, 3, 4].map(|core| routes.shard(Some(core), thread));
        assert_eq!((shards(0), shards(1)), ([0, 1, 1, 0], [0, 1, 1, 2]));
        assert_eq!(
            [None, Some(0), Some(99)].map(|core| routes.shard(core, 5)),
            [2; 3]
        );
    }
}
