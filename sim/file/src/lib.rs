//! What all of the simulators share.

mod file;
mod panic;

pub use file::File;
pub use panic::Panic;
