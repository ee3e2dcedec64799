//! The map's public calls.
//!
//! Each reads the clock only once it has the lock. With an earlier reading, a call that had waited
//! for the lock could renew a key that other threads had already found absent.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash, RandomState};
use std::panic::{self, AssertUnwindSafe, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use shardwheel::Timer;

use crate::clock::Time;
use crate::shard::{Live, Shard};
use crate::shared::{ShardGuard, Shared};

/// A concurrent map that hands each entry to a callback when its time is up.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use shardwheel_map::ExpiryMap;
///
/// const MINUTE: Duration = Duration::from_secs(60);
/// let mut engine = shardwheel::Engine::builder().build_manual()?;
/// let (log_out, logged_out) = mpsc::channel();
/// let sessions = ExpiryMap::new(&engine.timer(), move |_token, user| _ = log_out.send(user));
///
/// sessions.insert("f3a9".to_owned(), "ada", 30 * MINUTE);
/// engine.advance(29 * MINUTE);
/// assert_eq!(sessions.get_and_renew("f3a9", 30 * MINUTE), Some("ada"));
/// engine.advance(30 * MINUTE);
/// assert_eq!(sessions.get("f3a9"), None);
/// assert_eq!(logged_out.try_recv(), Ok("ada"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// - **Each value leaves exactly once.** [`insert`](Self::insert), [`remove`](Self::remove) or
///   [`drain`](Self::drain) returns it, or `on_expire` gets it, never early and with no further call.
/// - **A key past its deadline is absent**, however far behind the timer is. Only `remove` and
///   `drain` still win its value until `on_expire` has it, so that a reply can beat its timeout.
/// - Clones share one map. Dropping the last drops the values that are left, without `on_expire`.
///   If their destructors panic, all are still dropped, and then the first panic goes on.
/// - Time is the timer's, even if that is manual or paused. More than 100 years means never.
/// - Keys are hashed as std's `HashMap` hashes them, so they may come from the network.
///
/// The map keeps one task on the timer. If the timer is full, the map offers the task again every
/// 10 ms. If it has shut down, values stay until they are removed or drained.
pub struct ExpiryMap<K, V>(Arc<Owner<K, V>>);

/// What only the handles hold. A sweep in progress keeps `shared` alive, but not the entries.
struct Owner<K, V> {
    shared: Arc<Shared<K, V>>,
    hasher: RandomState,
}

impl<K, V> Drop for Owner<K, V> {
    fn drop(&mut self) {
        let shards = self.shared.take_shards();
        if !mem::needs_drop::<(K, V)>() {
            return;
        }
        // A destructor that panicked while another's panic was unwinding would abort the process.
        let mut first_panic = None;
        for (key, value) in shards.into_iter().flat_map(Shard::into_pairs) {
            for outcome in [try_drop(key), try_drop(value)] {
                first_panic = first_panic.or(outcome.err());
            }
        }
        if let Some(payload) = first_panic {
            if !thread::panicking() {
                panic::resume_unwind(payload);
            }
        }
    }
}

fn try_drop<T>(value: T) -> thread::Result<()> {
    panic::catch_unwind(AssertUnwindSafe(|| drop(value)))
}

/// The shard of one key, locked.
struct Locked<'a, K, V> {
    shared: &'a Arc<Shared<K, V>>,
    shard: ShardGuard<'a, K, V>,
    number: usize,
    /// The half of the key's hash that did not choose the shard.
    hash: u32,
}

impl<K: Send + 'static, V: Send + 'static> Locked<'_, K, V> {
    /// Unlocks the shard after a change of deadline, and moves the alarm if that is now too late.
    #[inline]
    fn unlock(mut self) {
        if let Some(time) = self.shard.take_sooner_visit(&self.shared.clock) {
            self.unlock_and_plan_visit(time);
        }
    }

    #[cold]
    fn unlock_and_plan_visit(mut self, time: Time) {
        self.shared.plan_visit(self.number, &mut self.shard, time);
        drop(self.shard);
        let change = self.shared.alarm().bring_forward(Time::START);
        if let Some(change) = change {
            change.apply(self.shared);
        }
    }
}

impl<K: Hash + Eq + Send + 'static, V: Send + 'static> ExpiryMap<K, V> {
    /// An empty map on `timer`, which calls `on_expire` with each entry whose time is up.
    ///
    /// `on_expire` runs where the timer runs its tasks, with no lock held. Entries are taken in tick
    /// order. While a call is slow, the later ones go to other threads if the timer has any, so up to
    /// 64 calls may overlap. A panic is a task's panic to the timer, and loses no other value.
    ///
    /// `on_expire` may use the map. If it held a clone, the map would never be dropped, so let it
    /// hold the map's owner by a `Weak`:
    ///
    /// ```
    /// use std::sync::{Arc, Weak};
    /// use std::time::Duration;
    /// use shardwheel_map::ExpiryMap;
    ///
    /// let attempts = Arc::new_cyclic(|attempts: &Weak<ExpiryMap<u64, u32>>| {
    ///     let attempts = attempts.clone();
    ///     ExpiryMap::new(shardwheel::global(), move |id, attempt| {
    ///         if let Some(attempts) = attempts.upgrade().filter(|_| attempt < 3) {
    ///             attempts.insert(id, attempt + 1, Duration::from_secs(1) * attempt);
    ///         }
    ///     })
    /// });
    /// attempts.insert(7, 1, Duration::from_secs(1));
    /// ```
    #[must_use]
    pub fn new(timer: &Timer, on_expire: impl Fn(K, V) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Owner {
            shared: Arc::new(Shared::new(timer, Box::new(on_expire))),
            hasher: RandomState::new(),
        }))
    }

    /// Sets the value of `key`, to expire `ttl` from now, and returns the value that it replaces.
    ///
    /// An old value that is past its deadline is not returned. It goes to `on_expire`.
    pub fn insert(&self, key: K, value: V, ttl: Duration) -> Option<V> {
        let shared = &self.0.shared;
        let mut locked = self.lock(&key);
        let now = shared.clock.now();
        let expiry = shared.expiry(now, ttl);
        let replaced = match locked.shard.get_or_vacate(locked.hash, &key, now) {
            Some(Live { place, entry }) => {
                let replaced = mem::replace(&mut entry.value, value);
                locked.shard.renew(&shared.clock, place, expiry);
                Some(replaced)
            }
            None => {
                locked
                    .shard
                    .add(&shared.clock, locked.hash, key, value, expiry);
                None
            }
        };
        locked.unlock();
        replaced
    }

    /// A clone of the value of `key`. The deadline stays as it is.
    ///
    /// # Panics
    /// If the value's `clone` uses this map, whose lock it runs under.
    #[must_use]
    pub fn get<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.update(key, |value| value.clone())
    }

    /// [`Self::get`] and [`Self::renew`] in one step.
    pub fn get_and_renew<Q>(&self, key: &Q, ttl: Duration) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.read_and_renew(key, ttl, V::clone)
    }

    /// Moves the deadline of `key` to `ttl` from now, sooner or later. False if the key is absent.
    pub fn renew<Q>(&self, key: &Q, ttl: Duration) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.read_and_renew(key, ttl, |_| ()).is_some()
    }

    /// Calls `change` on the value of `key`, and returns its result. The deadline stays as it is.
    ///
    /// `change` runs under a lock that other keys share, so keep it short. If it panics, the value
    /// stays in the map as `change` left it. It may use another map, but as with any two locks,
    /// threads that nest two maps in opposite orders can deadlock.
    ///
    /// # Panics
    /// If `change` uses this map, even from inside another map's closure.
    pub fn update<Q, R>(&self, key: &Q, change: impl FnOnce(&mut V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let shared = &*self.0.shared;
        let mut locked = self.lock(key);
        let live = locked.shard.get(locked.hash, key, shared.clock.now())?;
        Some(change(&mut live.entry.value))
    }

    /// As [`Self::update`], but an absent key first gets the value from `make`, to expire `ttl` from
    /// now. A key that is present keeps its deadline.
    ///
    /// ```
    /// use std::time::Duration;
    /// use shardwheel_map::ExpiryMap;
    ///
    /// // At most two requests from each client, in the minute from its first.
    /// let requests = ExpiryMap::new(shardwheel::global(), |_client, _count| ());
    /// let admit = |client| {
    ///     requests.update_or_insert(client, Duration::from_secs(60), || 0, |count| {
    ///         *count += 1;
    ///         *count <= 2
    ///     })
    /// };
    /// assert_eq!(["a", "a", "b", "a"].map(admit), [true, true, true, false]);
    /// ```
    ///
    /// If `change` panics on a new value, the key stays absent.
    ///
    /// # Panics
    /// If `make` or `change` uses this map.
    pub fn update_or_insert<R>(
        &self,
        key: K,
        ttl: Duration,
        make: impl FnOnce() -> V,
        change: impl FnOnce(&mut V) -> R,
    ) -> R {
        let shared = &*self.0.shared;
        // It is declared before the lock, so that a panic in `change` drops it after the unlock.
        let mut value;
        let mut locked = self.lock(&key);
        let now = shared.clock.now();
        if let Some(live) = locked.shard.get_or_vacate(locked.hash, &key, now) {
            return change(&mut live.entry.value);
        }
        value = make();
        let result = change(&mut value);
        let expiry = shared.expiry(now, ttl);
        locked
            .shard
            .add(&shared.clock, locked.hash, key, value, expiry);
        locked.unlock();
        result
    }

    /// Takes out the value of `key`, which `on_expire` then never gets.
    ///
    /// It wins even after the deadline, for as long as `on_expire` has not been given the value
    /// and nothing has been inserted over it.
    pub fn remove<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let mut locked = self.lock(key);
        let entry = locked.shard.remove(locked.hash, key);
        // The stored key's destructor must not run under the lock.
        drop(locked);
        Some(entry?.value)
    }

    /// When `key` expires, on the timer's clock. For never, an instant just over 100 years after
    /// the map was made.
    #[must_use]
    pub fn deadline<Q>(&self, key: &Q) -> Option<Instant>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let clock = &self.0.shared.clock;
        let mut locked = self.lock(key);
        let live = locked.shard.get(locked.hash, key, clock.now())?;
        Some(clock.instant(live.entry.deadline))
    }

    /// Takes out every value that `on_expire` has not been given, in no particular order.
    ///
    /// That includes values past their deadlines, so a key that was inserted again may appear
    /// twice. An entry that another thread inserts meanwhile is either returned or stays.
    pub fn drain(&self) -> Vec<(K, V)> {
        let shards = self.0.shared.take_shards();
        let mut pairs = Vec::with_capacity(shards.iter().map(Shard::len).sum());
        for shard in shards {
            pairs.extend(shard.into_pairs());
        }
        pairs
    }

    /// How many values have yet to leave, which is how many [`Self::drain`] would return.
    ///
    /// That includes those that are past their deadlines and waiting for `on_expire`. It takes each
    /// of the map's locks in turn.
    #[must_use]
    pub fn len(&self) -> usize {
        self.0.shared.len()
    }

    /// Whether [`Self::len`] is zero.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    fn lock<Q: Hash + ?Sized>(&self, key: &Q) -> Locked<'_, K, V> {
        let Owner { shared, hasher } = &*self.0;
        let hash = hasher.hash_one(key);
        let number = (hash >> 32) as usize & (shared.shard_count() - 1);
        Locked {
            shared,
            shard: shared.shard(number),
            number,
            hash: hash as u32,
        }
    }

    #[inline]
    fn read_and_renew<Q, R>(&self, key: &Q, ttl: Duration, read: impl FnOnce(&V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let shared = &self.0.shared;
        let mut locked = self.lock(key);
        let now = shared.clock.now();
        let Live { place, entry } = locked.shard.get(locked.hash, key, now)?;
        let result = read(&entry.value);
        locked
            .shard
            .renew(&shared.clock, place, shared.expiry(now, ttl));
        locked.unlock();
        Some(result)
    }
}

impl<K, V> Clone for ExpiryMap<K, V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// A panic in the user's code leaves the map usable.
impl<K, V> UnwindSafe for ExpiryMap<K, V> {}
impl<K, V> RefUnwindSafe for ExpiryMap<K, V> {}

impl<K, V> fmt::Debug for ExpiryMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExpiryMap")
            .field("len", &self.0.shared.len())
            .finish_non_exhaustive()
    }
}
