//! The source against real database files, driven as the runner drives it.

mod changes;
mod follower;
mod lifecycle;
mod schema;
mod values;
