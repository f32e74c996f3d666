//! The binary as a member of a cluster. `tests/cluster` has the faults that need namespaces and time.

mod api;
mod clients;
mod failover;
mod links;
mod mqtt;
mod nodes;
mod start;
