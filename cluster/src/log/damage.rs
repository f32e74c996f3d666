//! The log lacks something that this node has promised to keep.

use std::fmt;

use leveret_core::FileName;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Damage {
    pub file: Option<FileName>,
    pub cause: &'static str,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.file {
            Some(file) => write!(f, "in {file}, {}", self.cause),
            None => f.write_str(self.cause),
        }
    }
}
