//! The suite that every source and sink inherits from a small fixture.
