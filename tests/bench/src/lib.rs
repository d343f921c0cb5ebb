//! What the benchmarks in `bin/` share.
