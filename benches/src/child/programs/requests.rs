//! A new task for each request, with one timeout round it and another round each of its calls.
//! No task lives long enough to reuse much of its earlier timers.

use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;

use super::clients::{self, Client};
use super::store::{self, Key, Store, VALUE};
use crate::job::{Job, Reply};
use crate::timers::Timeouts;

const IN_FLIGHT: usize = 256;
const STORES: usize = 16;
const CALLS: usize = 2;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub fn run<T: Timeouts>(job: &Job, runtime: &Runtime, timeouts: &T) -> Result<Reply> {
    // Borrowed by every request, which then has no reference count to change.
    let timeouts: &T = Box::leak(Box::new(timeouts.clone()));
    let stores: &[Store] = Vec::leak((0..STORES).map(|_| Store::start(runtime)).collect());
    let connect = |number| Spawner {
        timeouts,
        store: &stores[number % STORES],
        key: store::key(number),
    };
    clients::measure(job, runtime, (0..IN_FLIGHT).map(connect).collect())
}

struct Spawner<T: 'static> {
    timeouts: &'static T,
    store: &'static Store,
    key: Key,
}

impl<T: Timeouts> Client for Spawner<T> {
    async fn call(&mut self) {
        let Spawner {
            timeouts,
            store,
            key,
        } = *self;
        let request = tokio::spawn(async move {
            let calls = async {
                for _ in 0..CALLS {
                    assert_eq!(store.get(timeouts, key).await, VALUE);
                }
            };
            T::in_time(timeouts.timeout(REQUEST_TIMEOUT, calls).await)
                .expect("a request timed out");
        });
        request.await.expect("a panic ends the process");
    }
}
