//! The sink against real servers.

mod connections;
mod fixture;
mod tables;
mod transactions;
mod values;
