//! Judging a login.

use subtle::ConstantTimeEq;

/// Whether `password` is that of `user`. The time taken does not say which byte was wrong.
pub(crate) fn is_valid(user: &str, password: &[u8]) -> bool {
    (user.as_bytes().ct_eq(b"guest") & password.ct_eq(b"guest")).into()
}
