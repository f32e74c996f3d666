//! What users type: pairs, durations, passwords and files.

use std::fs;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use serde_json::Value;

pub(super) type Pair = (String, Value);

/// `KEY=VALUE`. The value is JSON if it can be, and otherwise a string.
pub(super) fn pair(text: &str) -> Result<Pair, &'static str> {
    let split = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = split.ok_or("give KEY=VALUE")?;
    Ok((key.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

pub(super) fn object(pairs: Vec<Pair>) -> Value {
    pairs.into_iter().collect()
}

pub(super) fn duration_ms(text: &str) -> Result<u64, &'static str> {
    let duration = humantime::parse_duration(text).ok();
    let ms = duration.and_then(|it| it.as_millis().try_into().ok());
    ms.ok_or("give a time such as 500ms, 30s or 1h30m")
}

/// All of a file, or of standard input for `-`.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    if path != "-" {
        return fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(bytes)
}

/// Decodes base64, which most tools break into lines.
pub(super) fn base64(text: &[u8]) -> Result<Vec<u8>> {
    let text: Vec<_> = text.iter().copied().filter(|it| !it.is_ascii_whitespace()).collect();
    BASE64_STANDARD.decode(text).context("the body is not base64")
}

/// Without a byte-order mark or line end.
pub(super) fn first_line(path: &Path) -> Result<String> {
    let text = String::from_utf8(read(path)?).ok().filter(|text| !text.contains('\0'));
    let text = text.with_context(|| format!("{} is not UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').split(['\r', '\n']).next().unwrap_or_default().into())
}

/// Asked for twice at a terminal, and otherwise the first line of standard input.
pub(crate) fn new_password() -> Result<String> {
    let password = if io::stdin().is_terminal() {
        let password = rpassword::prompt_password("New password: ")?;
        ensure!(password == rpassword::prompt_password("Again: ")?, "the passwords differ");
        password
    } else {
        first_line(Path::new("-"))?
    };
    ensure!(!password.is_empty(), "the new password is empty; give it on standard input");
    Ok(password)
}
