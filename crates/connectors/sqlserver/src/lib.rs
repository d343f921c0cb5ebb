//! The SQL Server source and sink.

#[allow(dead_code, unused_imports)]
mod connect;
mod sink;

#[allow(unused_imports)]
pub use sink::*;
