//! The SQL Server source and sink.

mod connect;
mod sink;
mod source;

#[allow(unused_imports)]
pub use sink::*;
pub use source::{SourceConfig, SqlServerSource};
