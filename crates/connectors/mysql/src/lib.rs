//! The MySQL and MariaDB source and sink.
#![allow(dead_code, unused_imports)]

mod connect;
mod sink;
mod types;

pub use sink::*;
