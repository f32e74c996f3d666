//! The virtual world: three machines, their network, clients and an operator, in one thread and in virtual time.

mod context;
mod dialer;
mod ending;
mod faults;
mod machine;
mod network;
mod operator;
mod orders;
mod parts;
mod run;
mod script;
mod sessions;
mod wake;

pub(crate) use run::run;
