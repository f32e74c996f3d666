//! Who authors, sees and controls shovels and federation links.

use alloc::format;
use alloc::string::String;

use super::job::Step;
use super::refusals::{Result, invalid, not_found};
use super::rights::Rights;
use crate::context::Context;
use crate::engine::{CompiledSetting, Engine};
use crate::host::manage::*;
use crate::ids::{Destination, QueueId};
use crate::links::{Links, check_link};

/// A diagnosis names no more links.
const MAX_NAMED: usize = 5;

fn stored<'a>(setting: &Setting, engine: &'a Engine) -> Option<(&'a ParameterSpec, &'a LinkSpec)> {
    let parameter = engine.settings().parameter(&setting.key())?;
    Some((parameter, parameter.link.as_ref()?))
}

/// A user's put runs a link, with that user's rights. The host's is stored as it is.
pub(super) fn prepare_put(
    rights: &Rights,
    setting: &Setting,
    compiled: &mut CompiledSetting,
    engine: &Engine,
) -> Result<()> {
    if let (Setting::Parameter(parameter), Some(link), author @ Some(_)) =
        (setting, compiled.link_mut(), rights.link_user())
    {
        check_link(&parameter.component, link.definition.view()).map_err(invalid)?;
        let progress = stored(setting, engine).and_then(|(_, old)| old.progress.clone());
        (link.author, link.is_paused, link.progress) = (author, false, progress);
    }
    Ok(())
}

/// An imported link is paused, since it may be production's and this broker a laptop's. One that the
/// import does not change stays as it is.
pub(super) fn prepare_import(setting: &Setting, compiled: &mut CompiledSetting, engine: &Engine) {
    let (Setting::Parameter(new), Some(link)) = (setting, compiled.link_mut()) else { return };
    match stored(setting, engine) {
        Some((parameter, old))
            if parameter.value == new.value && old.definition == link.definition =>
        {
            link.clone_from(old)
        }
        old => {
            let progress = old.and_then(|(_, old)| old.progress.clone());
            (link.author, link.is_paused, link.progress) = (None, true, progress);
        }
    }
}

pub(super) fn list(
    rights: &Rights,
    vhost: Option<&str>,
    links: &mut Links,
    cx: &mut Context,
) -> Result<Step> {
    vhost.map(|name| rights.visible_vhost(name, &cx.engine)).transpose()?;
    links.review(cx);
    let is_wanted = |it: &LinkName| {
        vhost.is_none_or(|vhost| it.vhost == vhost) && rights.sees_links_of(&it.vhost, &cx.engine)
    };
    Ok(Step::Done(Answer::Links(links.reports(is_wanted, cx).collect())))
}

pub(super) fn control(
    rights: &Rights,
    key: &SettingKey,
    control: LinkControl,
    links: &mut Links,
    cx: &mut Context,
) -> Result<Step> {
    rights.check_change(key, &cx.engine)?;
    let mut parameter = cx.engine.settings().parameter(key).cloned().unwrap_or_default();
    let Some(link) = &mut parameter.link else {
        return Err(not_found("there is no such shovel or upstream"));
    };
    match control {
        LinkControl::Pause => link.is_paused = true,
        LinkControl::Resume => {
            check_link(&parameter.component, link.definition.view()).map_err(invalid)?;
            // An author stays, or an administrator's resume would lend a policymaker's link more rights.
            (link.author, link.is_paused) = (link.author.take().or(rights.link_user()), false);
        }
        LinkControl::Restart { resource } => {
            links.review(cx);
            links.restart(&parameter, resource.as_deref());
            return Ok(Step::Done(Answer::Done));
        }
    }
    let compiled = CompiledSetting::new(Setting::Parameter(parameter));
    compiled.and_then(|it| cx.engine.edit().put_setting(it)).map_err(invalid)?;
    Ok(Step::Durable(Answer::Done))
}

/// Names the links that should take messages from a queue, or bring it some, and do not.
pub(super) fn add_to_diagnosis(
    diagnosis: &mut Diagnosis,
    id: QueueId,
    rights: &Rights,
    links: &mut Links,
    cx: &mut Context,
) {
    links.review(cx);
    let (engine, topology) = (&cx.engine, cx.engine.topology());
    let (vhost, queue) = (topology.queue(id).vhost, &*topology.queue(id).definition.name);
    let is_here = |end: &LinkEnd| end.is_local && end.vhost == *topology.vhost(vhost).name;
    let is_queue = |end: &LinkEnd| is_here(end) && end.queue.as_deref() == Some(queue);
    let leads_to_queue = |end: &LinkEnd| {
        let exchange = end.exchange.as_ref().filter(|_| is_here(end));
        let exchange = exchange.and_then(|it| topology.find_exchange(vhost, it.as_bytes()));
        exchange.is_some_and(|it| topology.exchange(it).router.leads_to(Destination::Queue(id)))
    };
    let halted = links.reports(|_| true, cx).filter(|it| it.state > LinkState::Starting);
    let concerned = halted
        .filter(|it| is_queue(&it.source) || is_queue(&it.target) || leads_to_queue(&it.target));
    for link in concerned.take(MAX_NAMED) {
        let (job, explained): (_, &[_]) = match is_queue(&link.source) {
            true => (
                "takes messages from",
                &[
                    "no_consumers",
                    "prefetch_full",
                    "unacked",
                    "consumer_slow",
                    "consumer_not_reading",
                ],
            ),
            false => ("brings messages to", &["empty"]),
        };
        if link.state != LinkState::Paused && explained.contains(&diagnosis.code) {
            diagnosis.code = "link_down";
        }
        let state = link.state.name();
        diagnosis.sentence += &match rights.sees_links_of(&link.name.vhost, engine) {
            true => {
                let reason = link.reason.map_or(String::new(), |it| format!(": {it}"));
                let reason = reason.trim_end_matches('.');
                format!(" The {}, which {job} this queue, is {state}{reason}.", link.name)
            }
            false => format!(" A link that {job} this queue is {state}."),
        };
    }
}
