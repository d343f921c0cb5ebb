//! JSON lines, CSV and Debezium envelopes.
