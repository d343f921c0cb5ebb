//! The hot log, the latest view and the keyed index.
