//! Server fixtures for tests.
