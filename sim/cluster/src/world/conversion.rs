//! An operator goes on from one survivor.

use leveret_cluster::{Action, Conversion, Failure};
use leveret_sim_kit::disk::Disk;
use leveret_sim_kit::{Verdict, require};

use super::context::Context;
use super::machine::{Machine, Membership};
use crate::marks::Mark;
use crate::scenario::step::Convert;
use crate::set::Set;

const CHECKER: &str = "conversion";

/// Returns `None` if it has not ended after so many requests.
fn attempt(disk: &mut Disk, mut requests: u32) -> Option<Result<(), Failure>> {
    let mut conversion = Conversion::new();
    loop {
        match conversion.poll_action().expect("a conversion ends by stopping or failing") {
            Action::Disk { id, request } => {
                requests = requests.checked_sub(1)?;
                conversion.handle(id, disk.perform_now(&request));
            }
            Action::Stopped => return Some(Ok(())),
            Action::Failed(failure) => return Some(Err(failure)),
            _ => {}
        }
    }
}

/// If the conversion is refused, the cluster goes on.
pub(super) fn convert(
    step: &Convert,
    survivor: usize,
    machines: &mut [Machine],
    cx: &mut Context,
) -> Verdict {
    let machine = &mut machines[survivor];
    if !machine.is_whole || machine.is_removed() {
        return Ok(());
    }
    let was_well = machine.well_polls > 0 && cx.checks.healing.is_calm();
    machine.end(0, cx);
    let disk = &mut machine.hardware.disk;
    let first = attempt(disk, if step.cut_after == 0 { u32::MAX } else { step.cut_after });
    let outcome = first.unwrap_or_else(|| {
        cx.log(survivor, format_args!("loses power during the conversion"));
        disk.cut_power(step.luck);
        match attempt(disk, u32::MAX).expect("a conversion ends") {
            Err(Failure::NotAMember) => Ok(()),
            outcome => outcome,
        }
    });
    cx.log(survivor, format_args!("the conversion ends with {outcome:?}"));
    if let Err(failure) = outcome {
        require!(
            matches!(failure, Failure::Incomplete(_)) && !was_well,
            "A member with all of its data can become a single node",
            "the conversion fails: {failure}"
        );
        cx.mark(survivor, Mark::ConversionRefused);
        return Ok(());
    }
    disk.cut_power(step.luck);
    (machine.peers, machine.membership, cx.leader) = (Set::default(), Membership::Member, survivor);
    cx.mark(survivor, Mark::Converted);
    if !cx.checks.quorum.has_all_answered(survivor) {
        cx.checks.history.excuse_losses();
        cx.checks.definitions.excuse_losses();
        cx.has_lost_changes = true;
    }
    for other in machines.iter_mut().filter(|it| it.hardware.index != survivor) {
        other.membership = Membership::Removed { off_ms: 0 };
        other.switch_off(cx);
    }
    Ok(())
}
