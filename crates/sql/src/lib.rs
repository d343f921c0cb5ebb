//! Read-only SQL over streams. This is the only crate that knows DataFusion.

mod coerce;
mod compare;
mod dialects;
mod engine;
mod error;
mod function;
mod grid;
mod guard;
mod inspect;
mod number;
mod output;
mod past;
mod pin;
mod provider;
mod relations;
mod rewrite;
mod spelled;
mod streams;
mod time;

pub use engine::{Answer, Engine, STACK_BYTES};
pub use grid::{Grid, printable};
pub use output::{Encoder, Format};
pub use pin::{Reading, spell_time};
pub use provider::shown as shown_columns;
pub use streams::{Found, Streams, closest};
pub use time::{parse_span, parse_time};

#[cfg(test)]
mod tests;
