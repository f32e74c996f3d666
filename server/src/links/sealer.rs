//! Sealing the passwords of links on their way to the core, and opening them on the way back.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use leveret_core::manage::{Definition, LinkSpec, ParameterSpec, Setting};
use percent_encoding::percent_decode_str;

use super::key::{Key, KeyBytes};
use super::key_file::{self, KEY_FILE};
use crate::definitions::link::{self, Found, HIDDEN};
use crate::definitions::link_uri::{LinkUri, Password};
use crate::disk::DataDirectory;

/// The default has no directory, and keeps its key in memory.
#[derive(Default)]
pub(crate) struct Sealer {
    directory: Option<Arc<DataDirectory>>,
    /// The first seals. There is none until a password needs it.
    keys: Mutex<Vec<KeyBytes>>,
    /// Held while the first key is made, so that the loop never waits for that to reach the disk.
    making_key: Mutex<()>,
}

impl Sealer {
    /// A member stores the `shared_key` at once. It cannot know what other leaders seal with it, and
    /// must still open that after a change of the secret, or as the cluster's survivor.
    pub fn load(
        directory: Option<Arc<DataDirectory>>,
        shared_key: Option<KeyBytes>,
    ) -> anyhow::Result<Self> {
        let Some(directory) = directory else { return Ok(Self::default()) };
        let mut keys = key_file::read(&directory)?;
        if let Some(shared) = shared_key.filter(|it| keys.first() != Some(it)) {
            keys.retain(|it| *it != shared);
            keys.insert(0, shared);
            key_file::write(&directory, &keys)?;
        }
        Ok(Self { directory: Some(directory), keys: keys.into(), ..Self::default() })
    }

    /// For a backup.
    pub fn key_file(&self) -> Option<Vec<u8>> {
        Some(self.keys()).filter(|it| !it.is_empty()).map(|it| key_file::encode(&it))
    }

    /// Makes a parameter that is in the clear ready for the core, if it defines a link.
    pub fn seal(&self, parameter: &mut ParameterSpec) -> io::Result<()> {
        if !link::is_link(parameter) {
            return Ok(());
        }
        if link::passwords(parameter).iter().any(|it| it.text != HIDDEN) {
            let key = self.sealing_key()?;
            link::replace_passwords(parameter, |Found { text, purpose, .. }| match &*text {
                HIDDEN => text,
                _ => key.seal(&text, &purpose),
            });
        }
        // An import stores even what is invalid.
        parameter.link =
            Some(LinkSpec::new(link::definition(parameter).unwrap_or_default()).into());
        Ok(())
    }

    pub fn seal_all(&self, mut definitions: Vec<Definition>) -> io::Result<Vec<Definition>> {
        parameters(&mut definitions).try_for_each(|it| self.seal(it))?;
        Ok(definitions)
    }

    /// Puts the real passwords into the `value` of a stored parameter. Where the key is missing, they
    /// are hidden.
    pub fn open(&self, parameter: &mut ParameterSpec) {
        if parameter.link.is_some() {
            link::replace_passwords(parameter, |it| {
                self.open_one(&it.text, &it.purpose).unwrap_or_else(|| HIDDEN.into())
            });
        }
    }

    pub fn open_all(&self, definitions: &mut [Definition]) {
        parameters(definitions).for_each(|it| self.open(it));
    }

    /// Seals with the present key what an earlier one has sealed, and says whether there was any.
    pub(super) fn reseal(&self, parameter: &mut ParameterSpec) -> bool {
        let Some(key) = self.keys().first().map(Key::new) else { return false };
        let old = parameter.value.clone();
        link::replace_passwords(parameter, |Found { text, purpose, .. }| {
            self.open_one(&text, &purpose).map_or(text, |it| key.seal(&it, &purpose))
        });
        let definition = link::definition(parameter).unwrap_or_default();
        parameter.link.iter_mut().for_each(|it| it.definition = definition.clone());
        parameter.value != old
    }

    /// What to log in with, for a URI that the core has handed back.
    pub fn login_password(&self, uri: &LinkUri) -> Result<Option<String>, String> {
        let Some(Password { text, purpose }) = uri.login_password() else { return Ok(None) };
        let password = self.open_one(text, &purpose).ok_or_else(|| match text {
            HIDDEN => format!("its password was imported as {HIDDEN}; give the real one"),
            _ => format!(
                "its password was sealed with a key that this broker lacks; give the password again, \
                 or put {KEY_FILE} back into the data directory"
            ),
        })?;
        let decoded = percent_decode_str(&password).decode_utf8();
        Ok(Some(decoded.or(Err("the %-escapes of its password are not UTF-8"))?.into()))
    }

    fn open_one(&self, sealed: &str, purpose: &str) -> Option<String> {
        self.keys().iter().find_map(|it| Key::new(it).open(sealed, purpose))
    }

    /// The key is on disk before anything that it has sealed.
    fn sealing_key(&self) -> io::Result<Key> {
        let _only_one = self.making_key.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(key) = self.keys().first() {
            return Ok(Key::new(key));
        }
        let mut key = KeyBytes::default();
        getrandom::fill(&mut key)?;
        self.directory.iter().try_for_each(|it| key_file::write(it, &[key]))?;
        self.keys().push(key);
        Ok(Key::new(&key))
    }

    fn keys(&self) -> MutexGuard<'_, Vec<KeyBytes>> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn parameters(definitions: &mut [Definition]) -> impl Iterator<Item = &mut ParameterSpec> {
    definitions.iter_mut().filter_map(|definition| match definition {
        Definition::Setting(Setting::Parameter(it)) => Some(it),
        _ => None,
    })
}
