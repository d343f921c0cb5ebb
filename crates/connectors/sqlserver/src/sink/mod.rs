//! The SQL Server sink.
