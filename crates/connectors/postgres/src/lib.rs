//! The Postgres source and sink.

mod connect;
mod sink;
mod source;
mod wire;

pub use sink::{Existing, PostgresSink, SinkConfig};
#[doc(hidden)]
pub use source::fuzz;
pub use source::{PostgresSource, SourceConfig};
