//! What an import says of links, which it does not start.

use leveret_core::manage::{Definition, ParameterSpec, Setting};

use super::{Parsed, existing, link};

/// The passwords of `existing` are in the clear, as those of the file are.
pub(super) fn note(parsed: &mut Parsed, existing: &[Definition]) {
    let existing = existing::settings(existing);
    for definition in &mut parsed.definitions {
        let Definition::Setting(setting) = definition else { continue };
        let old = existing.get(&setting.key());
        let Setting::Parameter(new) = setting else { continue };
        if !link::is_link(new) {
            continue;
        }
        let mut goes_on_running = false;
        if let Some(Setting::Parameter(old)) = old {
            link::keep_passwords(new, old);
            goes_on_running =
                old.value == new.value && old.link.as_ref().is_some_and(|it| !it.is_paused);
        }
        let ParameterSpec { vhost, component, name, .. } = &*new;
        let what = format!("{component} {name:?} in vhost {vhost:?}");
        match link::check(new) {
            Err(cause) => parsed.skipped.push(format!("{what} is stored, but cannot run: {cause}")),
            Ok(()) if goes_on_running || !link::can_be_paused(new) => {}
            Ok(()) => parsed.notes.push(format!(
                "{what} is paused, so that trying these definitions moves no message; start it \
                 with `leveret links resume -p {} {}`",
                word(vhost, "VHOST"),
                word(name, "NAME"),
            )),
        }
    }
}

/// People paste the command, so it has no name that a shell would act on.
fn word<'a>(name: &'a str, placeholder: &'a str) -> &'a str {
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "/._-:@".contains(it));
    if is_plain && !name.starts_with('-') { name } else { placeholder }
}
