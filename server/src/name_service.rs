//! How a static program looks up the names of hosts.

/// Otherwise glibc loads the modules that the machine's `nsswitch.conf` names, which are built for
/// another glibc than the one in this program. Call it before any other thread is started.
pub(crate) fn use_built_in_sources() {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                sources: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: it reads two strings that end with a zero, and there is no other thread.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
