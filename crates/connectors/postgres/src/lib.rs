//! The Postgres source and sink.

mod connect;
mod wire;
