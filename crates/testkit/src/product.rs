//! The `rowtide` binary, driven as a user drives it.
