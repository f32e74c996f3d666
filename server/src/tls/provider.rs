//! The cryptography that rustls uses, for servers and clients alike.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};

#[expect(deprecated, reason = "ring has no post-quantum exchange, but is far lighter to build")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}
