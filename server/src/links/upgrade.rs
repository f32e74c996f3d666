//! Bringing stored links up to date, as a broker starts.

use leveret_core::manage::{ParameterSpec, Setting};
use tracing::warn;

use super::sealer::Sealer;
use crate::definitions::link;

/// What to store in place of those `parameters` that an earlier release has left in the clear, or that
/// an earlier key has sealed.
pub(crate) fn upgrades(parameters: Vec<Setting>, sealer: &Sealer) -> Vec<Setting> {
    let upgraded = parameters.into_iter().filter_map(|setting| match setting {
        Setting::Parameter(mut it) if it.link.is_some() => sealer.reseal(&mut it).then_some(it),
        Setting::Parameter(it) if link::is_link(&it) => as_paused_link(it, sealer),
        _ => None,
    });
    upgraded.map(Setting::Parameter).collect()
}

fn as_paused_link(mut parameter: ParameterSpec, sealer: &Sealer) -> Option<ParameterSpec> {
    let ParameterSpec { vhost, component, name, .. } = &parameter;
    let what = format!("{component} {name:?} in vhost {vhost:?} is from an earlier release");
    let fault = link::check(&parameter).err().map(|it| format!("; it cannot run as it is: {it:?}"));
    if let Err(error) = sealer.seal(&mut parameter) {
        warn!("{what}, and stays unused until the next start: {error}");
        return None;
    }
    warn!("{what}, which did not run it, so it is paused{}", fault.unwrap_or_default());
    parameter.link.as_mut()?.is_paused = true;
    Some(parameter)
}
