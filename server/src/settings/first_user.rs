//! The administrator that a new broker starts with.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use leveret_core::manage::UserSpec;
use leveret_core::{FileKind, FileName};

use super::Settings;
use crate::password;

const GUEST: &str = "guest";
const ADMIN: &str = "admin";
/// In the data directory, if no other is named.
const PASSWORD_FILE: &str = "default-password";
const GENERATED_BYTES: usize = 18;

pub(super) struct FirstUser {
    pub spec: UserSpec,
    pub generated: Option<GeneratedPassword>,
}

/// A password that nobody knows until it is saved.
pub(crate) struct GeneratedPassword {
    pub user: String,
    pub path: PathBuf,
    text: String,
}

impl Settings {
    /// Writes nothing. Without a `seed`, a generated password is random.
    pub(super) fn first_user(
        &self,
        definitions_have_users: bool,
        seed: Option<[u8; 32]>,
    ) -> anyhow::Result<Option<FirstUser>> {
        if definitions_have_users && self.default_user.is_none() && self.default_password.is_none()
        {
            return Ok(None);
        }
        let outcome = self.choose_first_user(seed);
        match self.in_memory || is_new(&self.data_dir) {
            true => outcome.map(Some),
            // The directory has its users, and only a reset would make this one.
            false => Ok(outcome.ok().filter(|it| it.generated.is_none())),
        }
    }

    fn choose_first_user(&self, seed: Option<[u8; 32]>) -> anyhow::Result<FirstUser> {
        let file = self.default_password_file.as_deref();
        let usual = if file.is_some() && !self.allow_remote_guest { ADMIN } else { GUEST };
        let name = self.default_user.clone().unwrap_or(usual.into());
        let in_data_dir = self.data_dir.join(PASSWORD_FILE);
        let file = file.or((name != GUEST && !self.in_memory).then_some(&*in_data_dir));
        let known = match (&self.default_password, file) {
            (None, Some(path)) => read_password(path)
                .with_context(|| format!("cannot read the first user's password from {path:?}"))?,
            (given, _) => given.clone(),
        };
        let mut generated = None;
        let text = match (known, file) {
            (Some(text), _) => Some(text),
            (None, _) if name == GUEST => Some(GUEST.into()),
            (None, Some(path)) => {
                Some(generated.insert(GeneratedPassword::new(&name, path, seed)).text.clone())
            }
            // Unlike guest this user may log in from anywhere, so no known password will do.
            (None, None) => None,
        };
        let password = text.map(|text| password::hash(text.as_bytes()));
        let tags = vec!["administrator".into()];
        Ok(FirstUser { spec: UserSpec { name, password, tags }, generated })
    }
}

/// The first checkpoint is what stores the first user.
fn is_new(data_dir: &Path) -> bool {
    match fs::read_dir(data_dir) {
        Ok(entries) => !entries
            .filter_map(|entry| FileName::parse(entry.ok()?.file_name().to_str()?))
            .any(|file| file.kind() == FileKind::Checkpoint),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// `None` if there is no such file.
fn read_password(path: &Path) -> anyhow::Result<Option<String>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    let line = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!line.is_empty(), "the file is empty; delete it to have a password generated");
    ensure!(!line.contains(char::is_control), "the file must hold one line of UTF-8");
    Ok(Some(line.into()))
}

impl GeneratedPassword {
    fn new(user: &str, path: &Path, seed: Option<[u8; 32]>) -> Self {
        let mut bytes = [0; GENERATED_BYTES];
        match seed {
            Some(seed) => bytes.copy_from_slice(&seed[..GENERATED_BYTES]),
            None => getrandom::fill(&mut bytes).expect("the system has random bytes"),
        }
        // A leading hyphen would pass for a flag on a command line.
        let text = BASE64_URL_SAFE_NO_PAD.encode(bytes).replace('-', "_");
        Self { user: user.into(), path: path.into(), text }
    }

    /// Must succeed before the user is stored. A crash leaves the whole file or none.
    pub fn save(&self) -> anyhow::Result<()> {
        self.write().with_context(|| format!("cannot write the first password to {:?}", self.path))
    }

    fn write(&self) -> io::Result<()> {
        let path = path::absolute(&self.path)?;
        let draft = path.with_added_extension("new");
        fs::remove_file(&draft).ok();
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        writeln!(file, "{}", self.text)?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()
    }
}
