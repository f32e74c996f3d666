//! From the start of the broker until its log is open.

use alloc::vec::Vec;

use super::editor::Editor;
use super::replay::{ReplayState, Replayer};
use super::reports;
use crate::host::manage::Setting;
use crate::host::{Action, DiskReply, Event, Failure, RequestId, Usage};
use crate::store::Recovery;

#[derive(Debug)]
pub(super) struct Recovering {
    /// Reads the files.
    pub files: Recovery,
    replay: ReplayState,
    /// For a directory that turns out to be new.
    first_settings: Vec<Setting>,
}

impl Recovering {
    pub fn new(files: Recovery, first_settings: Vec<Setting>) -> Self {
        Self { files, replay: ReplayState::default(), first_settings }
    }

    pub fn handle_reply(
        &mut self,
        id: RequestId,
        reply: DiskReply,
        now_ms: u64,
        editor: Editor,
    ) -> Result<(), Failure> {
        self.files.handle_reply(
            id,
            reply,
            now_ms,
            &mut Replayer { editor, state: &mut self.replay },
        )
    }

    /// Opens the log. `on_open` runs then, before the queues are started.
    pub fn finish(self, mut editor: Editor, on_open: impl FnOnce(&Editor)) {
        let Self { mut files, replay, first_settings } = self;
        // The log names the damage before what it has cost.
        while let Some(Action::Log(event)) = files.poll_action() {
            editor.notices.log(event);
        }
        let mut usage = Usage::default();
        reports::count(editor.topology, editor.queues, &mut usage);
        let (queues, messages) =
            (usage.queues, usage.ready_messages + usage.unacked_messages + usage.delayed_messages);
        let (is_new, clean) = (files.is_new(), files.is_clean());
        let has_users = editor.settings.iter().any(|(_, it)| matches!(it, Setting::User(_)));
        if is_new {
            // The first checkpoint records them.
            editor.install_settings(first_settings);
        } else if replay.has_gap && !has_users {
            editor.notices.log(Event::UsersLost);
        }
        let Editor { queues: all, log, .. } = &mut editor;
        if !files.is_for_serving() {
            log.lists.ignore_files_up_to(files.last_file_number());
        }
        log.open(files.finish(&all.memory().meter, all.memory().limit_bytes));
        on_open(&editor);
        replay.finish(&mut editor);
        editor.ensure_event_exchange();
        if !is_new {
            editor.notices.log(Event::Recovered { queues, messages, clean });
        }
        editor.queues.note_change();
    }
}
