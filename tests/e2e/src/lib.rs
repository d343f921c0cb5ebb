//! Tests through the binary, on real servers. Each folder in `tests/` is one suite.
