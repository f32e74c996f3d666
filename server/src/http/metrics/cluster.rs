//! The metrics of a cluster, as one member sees it.

use leveret_cluster::{MemberStatus, Status};

use super::text::Page;

type Figure = fn(&MemberStatus) -> Option<u64>;

pub(super) fn write(page: &mut Page, status: &Status) {
    let leads = status.leader.as_ref() == Some(&status.name);
    #[rustfmt::skip]
    let metrics = [
        ("leveret_cluster_leader", "1 while this node leads.", leads.into()),
        ("leveret_cluster_has_leader", "1 while this node knows a leader.", status.leader.is_some().into()),
        ("leveret_cluster_term", "The Raft term.", status.term),
        ("leveret_cluster_elections_total", "Leaders that this process has seen after the first.", status.elections),
        ("leveret_cluster_repairs_total", "Damaged files that were replaced with another member's.", status.repairs),
        ("leveret_cluster_log_bytes", "The size of this node's Raft log.", status.log_bytes),
    ];
    metrics.into_iter().for_each(|(name, help, value)| page.single(name, help, &[], value));
    #[rustfmt::skip]
    let by_member: [(_, _, Figure); 3] = [
        ("leveret_cluster_member_up", "1 while this node hears from the member.", |it| Some(it.is_up.into())),
        ("leveret_cluster_member_caught_up", "1 while the member is up and has caught up.", |it| Some(it.is_caught_up.into())),
        ("leveret_cluster_member_lag_entries", "Committed entries that the member has not applied.", |it| it.lag_entries),
    ];
    for (name, help, figure) in by_member {
        page.family(name, help);
        for (member, value) in status.members.iter().filter_map(|it| Some((it, figure(it)?))) {
            page.sample(name, &[("member", &member.name)], value);
        }
    }
}
