//! Maps whose entries expire, which threads share.

use std::collections::HashMap;
use std::future::poll_fn;
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use moka::notification::RemovalCause;
use shardwheel_map::ExpiryMap;
use tokio_util::time::{DelayQueue, delay_queue};

/// A value of 32 bytes.
#[derive(Clone, Copy)]
pub struct Session {
    pub number: u64,
    pub ttl: Duration,
    pub _data: u64,
}

pub trait MapKey: Hash + Eq + Clone + Send + Sync + 'static {
    fn of(number: u64) -> Self;
}

impl MapKey for u128 {
    fn of(number: u64) -> Self {
        number.into()
    }
}

/// A token of 32 letters. They are written by hand, since `format!` would cost as much as a map.
impl MapKey for String {
    fn of(number: u64) -> Self {
        let mut letters = vec![b'a'; 32];
        for (place, letter) in letters[..16].iter_mut().enumerate() {
            *letter += (number >> (4 * place)) as u8 & 15;
        }
        String::from_utf8(letters).expect("letters are text")
    }
}

/// Whether all of a map's entries have one time to live.
#[derive(Clone, Copy)]
pub enum Lifetimes {
    Fixed(Duration),
    Various,
}

/// It is made and called inside a tokio runtime's context.
pub trait Map<K>: Sync {
    fn new(lifetimes: Lifetimes, on_expire: impl Fn(Session) + Send + Sync + 'static) -> Self;

    fn insert(&self, key: K, session: Session);

    fn get_and_renew(&self, key: &K, ttl: Duration) -> Option<Session>;

    fn remove(&self, key: &K) -> Option<Session>;
}

impl<K: MapKey> Map<K> for ExpiryMap<K, Session> {
    fn new(_: Lifetimes, on_expire: impl Fn(Session) + Send + Sync + 'static) -> Self {
        Self::new(shardwheel::global(), move |_, session| on_expire(session))
    }

    fn insert(&self, key: K, session: Session) {
        Self::insert(self, key, session, session.ttl);
    }

    fn get_and_renew(&self, key: &K, ttl: Duration) -> Option<Session> {
        Self::get_and_renew(self, key, ttl)
    }

    fn remove(&self, key: &K) -> Option<Session> {
        Self::remove(self, key)
    }
}

/// A `HashMap` and tokio-util's `DelayQueue` under one lock, with a task that polls the queue.
pub struct LockedQueue<K>(Arc<Mutex<Queued<K>>>);

struct Queued<K> {
    entries: HashMap<K, (Session, delay_queue::Key)>,
    queue: DelayQueue<K>,
}

impl<K: MapKey> Map<K> for LockedQueue<K> {
    fn new(_: Lifetimes, on_expire: impl Fn(Session) + Send + Sync + 'static) -> Self {
        let shared = Arc::new(Mutex::new(Queued {
            entries: HashMap::new(),
            queue: DelayQueue::new(),
        }));
        let map = LockedQueue(Arc::clone(&shared));
        tokio::spawn(async move {
            loop {
                let next = poll_fn(|cx| {
                    let Queued { entries, queue } = &mut *shared.lock().unwrap();
                    // An empty queue wakes this task on its next insertion.
                    let Poll::Ready(Some(expired)) = queue.poll_expired(cx) else {
                        return Poll::Pending;
                    };
                    Poll::Ready(entries.remove(expired.get_ref()))
                });
                let (session, _) = next.await.expect("a queued key has an entry");
                on_expire(session);
            }
        });
        map
    }

    fn insert(&self, key: K, session: Session) {
        let Queued { entries, queue } = &mut *self.0.lock().unwrap();
        let place = queue.insert(key.clone(), session.ttl);
        if let Some((_, old_place)) = entries.insert(key, (session, place)) {
            queue.remove(&old_place);
        }
    }

    fn get_and_renew(&self, key: &K, ttl: Duration) -> Option<Session> {
        let Queued { entries, queue } = &mut *self.0.lock().unwrap();
        let (session, place) = entries.get(key)?;
        queue.reset(place, ttl);
        Some(*session)
    }

    fn remove(&self, key: &K) -> Option<Session> {
        let Queued { entries, queue } = &mut *self.0.lock().unwrap();
        let (session, place) = entries.remove(key)?;
        queue.remove(&place);
        Some(session)
    }
}

pub type Moka<K> = moka::sync::Cache<K, Session>;

/// moka expires entries only inside a call, so a thread calls it this often.
const MOKA_PUMP_PERIOD: Duration = Duration::from_millis(10);

struct OwnTtl;

impl<K> moka::Expiry<K, Session> for OwnTtl {
    fn expire_after_create(&self, _: &K, session: &Session, _: Instant) -> Option<Duration> {
        Some(session.ttl)
    }
}

impl<K: MapKey> Map<K> for Moka<K> {
    fn new(lifetimes: Lifetimes, on_expire: impl Fn(Session) + Send + Sync + 'static) -> Self {
        let builder = Self::builder().eviction_listener(move |_, session, cause| {
            if cause == RemovalCause::Expired {
                on_expire(session);
            }
        });
        let cache = match lifetimes {
            Lifetimes::Fixed(ttl) => builder.time_to_idle(ttl).build(),
            Lifetimes::Various => builder.expire_after(OwnTtl).build(),
        };
        let pumped = cache.clone();
        thread::spawn(move || {
            loop {
                thread::sleep(MOKA_PUMP_PERIOD);
                pumped.run_pending_tasks();
            }
        });
        cache
    }

    fn insert(&self, key: K, session: Session) {
        Self::insert(self, key, session);
    }

    fn get_and_renew(&self, key: &K, _: Duration) -> Option<Session> {
        self.get(key)
    }

    fn remove(&self, key: &K) -> Option<Session> {
        Self::remove(self, key)
    }
}
