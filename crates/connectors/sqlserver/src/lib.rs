//! The SQL Server source and sink.

mod connect;
mod sink;
mod source;

pub use sink::*;
pub use source::{SourceConfig, SqlServerSource};
