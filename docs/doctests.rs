//! Runs the code in the README and the manual as doctests.

#[doc = include_str!("../README.md")]
#[doc = include_str!("../crates/shardwheel-tokio/README.md")]
#[doc = include_str!("guide.md")]
#[doc = include_str!("http.md")]
#[doc = include_str!("map.md")]
#[doc = include_str!("migrating.md")]
#[doc = include_str!("tokio.md")]
#[cfg(doctest)]
struct Pages;
