//! A key-value store that a task owns, and that others call with a deadline.

use std::collections::HashMap;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};

use crate::timers::Timeouts;

pub const KEYS: usize = 1_000;
/// Every key's value, as Redis would send it.
pub const VALUE: Value = *b"$16\r\n0123456789abcdef\r\n";
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub type Key = [u8; 8];
pub type Value = [u8; 23];

pub fn key(number: usize) -> Key {
    let text = format!("key:{:04}", number % KEYS);
    text.as_bytes().try_into().expect("a key has eight bytes")
}

#[derive(Clone)]
pub struct Store(mpsc::Sender<(Key, oneshot::Sender<Value>)>);

impl Store {
    pub fn start(runtime: &Runtime) -> Store {
        let values: HashMap<Key, Value> = (0..KEYS).map(|number| (key(number), VALUE)).collect();
        let (calls, mut called) = mpsc::channel(64);
        let store = Store(calls);
        runtime.spawn(async move {
            while let Some((key, reply)) = called.recv().await {
                reply.send(values[&key]).expect("the caller is waiting");
            }
        });
        store
    }

    pub async fn get<T: Timeouts>(&self, timeouts: &T, key: Key) -> Value {
        let (reply, answer) = oneshot::channel();
        self.0
            .send((key, reply))
            .await
            .expect("the store is running");
        let answer = T::in_time(timeouts.timeout(CALL_TIMEOUT, answer).await);
        answer
            .expect("a call timed out")
            .expect("the store answers")
    }
}
