//! One thread's random operations.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use shardwheel::TimerId;

use crate::ledger::Record;
use crate::nap::Nap;
use crate::rng::Rng;
use crate::site::Site;
use crate::task::{Held, When};

/// How many ids a thread keeps. Most are stale by the time that it uses them.
const IDS: u64 = 64;
/// Callers pause while more tasks than this wait, so that the backlog is not taken for a leak.
const BACKLOG: usize = 20_000;

/// Uses an engine from a thread-local's destructor.
struct LastWords(Arc<Site>, u64);

impl Drop for LastWords {
    fn drop(&mut self) {
        Actor::meddle(&self.0, self.1);
    }
}

thread_local! {
    static LAST_WORDS: Cell<Option<LastWords>> = const { Cell::new(None) };
}

pub struct Actor {
    rng: Rng,
    ids: Vec<(TimerId, Arc<Record>)>,
}

impl Actor {
    pub fn new(rng: Rng) -> Self {
        let ids = Vec::new();
        Self { rng, ids }
    }

    /// Calls back into an engine from a task, a waker or a destructor.
    pub fn meddle(site: &Arc<Site>, seed: u64) {
        let mut actor = Self::new(Rng::new(seed));
        (0..2).for_each(|_| actor.step(site));
    }

    /// The whole life of a thread.
    pub fn live(mut self, sites: &[Arc<Site>], operations: u64) {
        let mut site = self.rng.pick(sites);
        // Either before or after the engine's own thread-locals are set up.
        let last_words_at = self.rng.below(2);
        for done in 0..operations {
            if done == last_words_at {
                LAST_WORDS.set(Some(LastWords(Arc::clone(site), self.rng.next())));
            }
            if self.rng.one_in(64) {
                site = self.rng.pick(sites);
            }
            if self.rng.one_in(4096) {
                self.pause(site);
            }
            self.step(site);
        }
    }

    fn pause(&mut self, site: &Arc<Site>) {
        let mut nap = Nap::new(site, &mut self.rng);
        nap.poll();
        nap.finish(false);
        if site.timer.pending() > BACKLOG {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn step(&mut self, site: &Arc<Site>) {
        match self.rng.below(100) {
            0..30 => self.schedule(site),
            30..70 => self.use_handle(site),
            70..76 => self.cancel_by_id(site),
            _ => self.use_sleep(site),
        }
    }

    fn schedule(&mut self, site: &Arc<Site>) {
        let Some(held) = Held::schedule(site, &mut self.rng) else {
            return;
        };
        match self.rng.below(8) {
            0..3 => held.cancel(),
            3 => {}
            _ => drop(
                site.handles
                    .with(&mut self.rng, |slot| slot.replace(Arc::new(held))),
            ),
        }
    }

    /// The table's lock is not held meanwhile, so several threads may be using the one handle.
    fn use_handle(&mut self, site: &Site) {
        let Some(Some(held)) = site.handles.with(&mut self.rng, |slot| slot.clone()) else {
            return;
        };
        match self.rng.below(8) {
            0 => held.cancel(),
            1 => {
                let named = (held.handle.id(), Arc::clone(&held.record));
                match self.ids.get_mut(self.rng.below(IDS) as usize) {
                    Some(old) => *old = named,
                    None => self.ids.push(named),
                }
            }
            _ => held.reset(&When::random(&mut self.rng)),
        }
    }

    fn cancel_by_id(&mut self, site: &Site) {
        if self.ids.is_empty() {
            return self.use_handle(site);
        }
        let (id, record) = self.rng.pick(&self.ids);
        if Arc::ptr_eq(&record.book, &site.book) {
            record.cancel(|| site.timer.cancel(*id));
        } else {
            assert!(!site.timer.cancel(*id), "an id matched in another engine");
        }
    }

    fn use_sleep(&mut self, site: &Arc<Site>) {
        let mut rng = self.rng.fork();
        site.naps
            .with(&mut self.rng, |slot| match (rng.below(8), slot) {
                (0..3, Some(nap)) => nap.poll(),
                (3..6, Some(nap)) => nap.reset(&When::random(&mut rng)),
                (6, Some(nap)) => nap.change_waker(site, &mut rng),
                (_, slot) => slot.insert(Nap::new(site, &mut rng)).poll(),
            });
    }
}
