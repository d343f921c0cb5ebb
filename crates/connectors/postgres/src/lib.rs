//! The Postgres source and sink.
