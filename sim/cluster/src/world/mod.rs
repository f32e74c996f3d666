//! The virtual world: machines, their links, clients and an operator, in one thread and in virtual time.

mod broker;
mod context;
mod conversion;
mod device_sockets;
mod devices;
mod ending;
mod faults;
mod hardware;
mod health;
mod machine;
mod member;
mod network;
mod operator;
mod process;
mod run;
mod scheduler;
mod script;
mod sessions;
mod timeline;

pub use run::run;
