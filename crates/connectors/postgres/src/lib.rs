//! The Postgres source and sink.

mod connect;
mod sink;
mod wire;

pub use sink::{Existing, PostgresSink, SinkConfig};
