//! The MySQL and MariaDB source and sink.

mod connect;
mod input;
mod sink;
mod source;
mod types;
mod wire;

pub use sink::*;
#[doc(hidden)]
pub use source::fuzz;
pub use source::{MySqlSource, SourceConfig};
