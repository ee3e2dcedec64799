//! A sharded, lock-free timer engine.
