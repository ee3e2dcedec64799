//! Runs the code in the README and the manual as doctests.

#[doc = include_str!("../README.md")]
#[doc = include_str!("guide.md")]
#[cfg(doctest)]
struct Pages;
