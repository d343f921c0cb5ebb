//! An S3-compatible server.
