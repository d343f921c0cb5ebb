//! The SQL Server source and sink.
