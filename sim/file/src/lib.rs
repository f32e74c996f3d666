//! What the single node's simulator and the cluster's share.

mod file;
mod panic;

pub use file::File;
pub use panic::Panic;
