//! The three things that a permission or a scope can allow.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    pub(super) const ALL: [Self; 3] = [Self::Configure, Self::Write, Self::Read];

    pub(super) fn name(self) -> &'static str {
        ["configure", "write", "read"][self as usize]
    }
}
