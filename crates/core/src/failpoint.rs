//! Named crash sites for tests. Release builds compile them away.
//!
//! `ROWTIDE_FAILPOINT=before_sync:3` aborts the process the third time it reaches `before_sync`, and
//! `before_sync:3:error` returns a transient error there.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

pub fn reach(site: &str) -> Result<()> {
    static SETTING: LazyLock<String> = LazyLock::new(|| std::env::var("ROWTIDE_FAILPOINT").unwrap_or_default());
    static VISITS: AtomicU64 = AtomicU64::new(1);

    if !cfg!(debug_assertions) {
        return Ok(());
    }
    let mut parts = SETTING.split(':');
    if parts.next() != Some(site) || parts.next() != Some(&VISITS.fetch_add(1, Ordering::Relaxed).to_string()) {
        return Ok(());
    }
    if parts.next() == Some("error") {
        return Err(Error::transient(format!("failpoint {site}")));
    }
    std::process::abort()
}
