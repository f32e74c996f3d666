//! The cluster is a sound disk to its brokers. All that the single node's simulator shows rests on that.
//!
//! Each broker finds the files that the one before had: with every change that was answered, and with
//! some first part of each file's others. It reads what was written.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use leveret_core::{DiskReply, DiskRequest, FileKind, FileName, RequestId};
use leveret_sim_kit::disk::Disk;
use leveret_sim_kit::{Verdict, require};

use super::BrokerId;
use crate::marks::Mark;

const CHECKER: &str = "disk";

type Files = BTreeMap<FileName, Rc<Vec<u8>>>;

/// One broker's view.
#[derive(Default)]
struct View {
    term: u64,
    /// With every change that was answered. `None` until the first listing.
    files: Option<Files>,
    unanswered: Vec<(RequestId, DiskRequest)>,
    /// Those of them that the next broker has found, once it has looked.
    kept: Option<BTreeSet<RequestId>>,
    /// What each read must bring.
    reads: BTreeMap<RequestId, (DiskRequest, Option<Vec<u8>>)>,
}

#[derive(Default)]
pub(crate) struct Contract {
    views: BTreeMap<BrokerId, View>,
}

fn apply(files: &mut Files, request: &DiskRequest) {
    match (request, request.file().and_then(|name| files.get_mut(&name))) {
        (&DiskRequest::Create(name), _) => _ = files.insert(name, Rc::default()),
        // Otherwise it is a recovery that writes the last batch again.
        (DiskRequest::Write { offset, parts, .. }, Some(file)) if *offset == file.len() as u64 => {
            parts.iter().for_each(|part| Rc::make_mut(file).extend_from_slice(part));
        }
        (&DiskRequest::Truncate { len, .. }, Some(file)) => {
            Rc::make_mut(file).truncate(len as usize)
        }
        (&DiskRequest::Rename { from, to }, Some(_)) => {
            let file = files.remove(&from);
            files.extend(Some(to).zip(file));
        }
        (DiskRequest::Delete(name), _) => _ = files.remove(name),
        _ => {}
    }
}

fn sizes(files: &Files) -> Vec<(FileName, u64)> {
    files.iter().map(|(&name, bytes)| (name, bytes.len() as u64)).collect()
}

fn show(sizes: &[(FileName, u64)]) -> String {
    sizes.iter().map(|(name, len)| format!("{name}:{len}")).collect::<Vec<_>>().join(" ")
}

impl View {
    /// The files with those unanswered changes that best explain the next broker's listing.
    fn explain(&self, listed: &[(FileName, u64)]) -> (Files, BTreeSet<RequestId>) {
        let (mut files, mut kept) = (self.files.clone().unwrap_or_default(), BTreeSet::new());
        let may_be_kept = |id| self.kept.as_ref().is_none_or(|it| it.contains(id));
        let names: BTreeSet<_> = self.unanswered.iter().filter_map(|it| it.1.file()).collect();
        for name in names {
            let listed_len = listed.iter().find(|it| it.0 == name).map(|it| it.1);
            let (mut trial, mut tried) = (files.clone(), Vec::new());
            let changes = self.unanswered.iter().filter(|it| it.1.file() == Some(name));
            for (id, change) in changes.take_while(|it| may_be_kept(&it.0)) {
                apply(&mut trial, change);
                tried.push(*id);
                if trial.get(&name).map(|it| it.len() as u64) == listed_len {
                    files = trial.clone();
                    kept.extend(tried.drain(..));
                }
            }
        }
        (files, kept)
    }
}

impl Contract {
    pub fn start(&mut self, broker: BrokerId, term: u64) {
        self.views.insert(broker, View { term, ..View::default() });
    }

    /// Returns whether it changes anything.
    pub fn request(&mut self, broker: BrokerId, id: RequestId, request: &DiskRequest) -> bool {
        use DiskRequest::*;
        let view = self.views.get_mut(&broker).expect("the broker has started");
        match *request {
            Write { file, offset, .. }
                if view
                    .files
                    .iter()
                    .any(|it| it.get(&file).is_some_and(|it| offset < it.len() as u64))
                    && view.unanswered.iter().all(|it| it.1.file() != Some(file)) => {}
            Create(_) | Write { .. } | Truncate { .. } | Rename { .. } | Delete(_) => {
                view.unanswered.push((id, request.clone()));
                return true;
            }
            Read { file, offset, len } | Reread { file, offset, len } => {
                let files = view.files.as_ref().expect("a broker lists its files first");
                let mut one: Files =
                    files.get(&file).map(|it| (file, it.clone())).into_iter().collect();
                let changes = view.unanswered.iter().filter(|it| it.1.file() == Some(file));
                changes.for_each(|(_, change)| apply(&mut one, change));
                let bytes = one.get(&file).map(|bytes| {
                    let rest = bytes.get(offset as usize..).unwrap_or_default();
                    rest[..len.min(rest.len())].to_vec()
                });
                view.reads.insert(id, (request.clone(), bytes));
            }
            _ => {}
        }
        false
    }

    /// A first read may go wrong where `was_damaged`, since the broker then reads again.
    pub fn reply(
        &mut self,
        broker: BrokerId,
        (id, reply): (RequestId, &DiskReply),
        disk: &Disk,
        was_damaged: bool,
    ) -> Verdict<Option<Mark>> {
        let view = self.views.get_mut(&broker).expect("the broker has started");
        if let (DiskReply::Files(listed), None) = (reply, &view.files) {
            let mut listed = listed.clone();
            listed.sort_unstable();
            return self.inherit(broker, &listed, disk);
        } else if let Some((request, due)) = view.reads.remove(&id) {
            let is_right = match (reply, &due) {
                (DiskReply::Data(bytes), Some(due)) => bytes == due,
                (reply, due) => matches!(reply, DiskReply::Failed(_)) && due.is_none(),
            };
            require!(
                is_right || (was_damaged && matches!(request, DiskRequest::Read { .. })),
                "A broker reads what was written",
                "the answer to \"{request}\" is another"
            );
        } else if let Some(place) = view.unanswered.iter().position(|it| it.0 == id) {
            let (_, change) = view.unanswered.remove(place);
            let is_next = view.unanswered[..place].iter().all(|it| it.1.file() != change.file());
            require!(
                *reply == DiskReply::Done && is_next,
                "The changes to a file succeed, in order",
                "\"{change}\" gets {reply:?}"
            );
            require!(
                view.kept.as_ref().is_none_or(|kept| kept.contains(&id)),
                "An answered change is there for the next broker",
                "\"{change}\" is answered after the next has started without it"
            );
            apply(view.files.as_mut().expect("a broker lists its files first"), &change);
        }
        Ok(None)
    }

    fn inherit(
        &mut self,
        broker: BrokerId,
        listed: &[(FileName, u64)],
        disk: &Disk,
    ) -> Verdict<Option<Mark>> {
        let rank = (self.views[&broker].term, broker);
        let others = self.views.iter_mut().filter(|(_, view)| view.files.is_some());
        let (earlier, later): (Vec<_>, Vec<_>) = others.partition(|it| (it.1.term, *it.0) < rank);
        let is_overtaken = !later.is_empty();
        let (files, mark) = match earlier.into_iter().max_by_key(|it| (it.1.term, *it.0)) {
            // The first has nothing, or the files of the single node that founded the cluster.
            None => {
                let files = disk.files().filter(|it| listed.iter().any(|(name, _)| *name == it.0));
                let files = files.filter(|it| it.0.kind() != FileKind::Log);
                (
                    files.map(|it| (it.0, it.1.written(0..usize::MAX).to_vec().into())).collect(),
                    None,
                )
            }
            Some((_, last)) => {
                let (files, kept) = last.explain(listed);
                require!(
                    sizes(&files) == listed,
                    "A broker finds every answered change, and a first part of the others",
                    "it finds {}, where the last had {} and {} changes under way",
                    show(listed),
                    show(&last.files.as_ref().map(sizes).unwrap_or_default()),
                    last.unanswered.len()
                );
                let undone = (kept.len() < last.unanswered.len()).then_some(Mark::UnansweredUndone);
                let mark = undone.or((!kept.is_empty()).then_some(Mark::UnansweredKept));
                last.kept = Some(kept);
                (files, mark)
            }
        };
        let view = self.views.get_mut(&broker).expect("the broker has started");
        (view.files, view.kept) = (Some(files), is_overtaken.then(BTreeSet::new));
        Ok(mark)
    }

    /// The broker's files, if it has no change under way.
    pub fn settled_files(
        &self,
        broker: BrokerId,
    ) -> Option<impl Iterator<Item = (FileName, &[u8])>> {
        let view = self.views.get(&broker).filter(|it| it.unanswered.is_empty())?;
        Some(view.files.as_ref()?.iter().map(|(&name, bytes)| (name, bytes.as_slice())))
    }
}
