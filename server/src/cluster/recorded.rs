//! A node whose inputs go to a recording, if `--record` asks for one.

use std::{io, thread};

use leveret_cluster::recording::Recorder;
use leveret_cluster::{Action, Config, Input, Node, Status};
use leveret_core::recording::Ending;

use crate::host::{RecordingFile, RecordingOptions, random_seed};

pub(super) struct RecordedNode {
    node: Node,
    recording: Option<(Recorder, RecordingFile)>,
}

impl RecordedNode {
    /// `options` are those of the broker's recordings, beside which this one lies.
    pub fn new(config: Config, options: Option<&RecordingOptions>) -> io::Result<Self> {
        let seed = random_seed()?;
        let start = |options: &RecordingOptions| {
            let path = options.path.with_added_extension("node");
            let mut file = RecordingFile::create(&RecordingOptions { path, ..*options })?;
            let (recorder, first_block) = Recorder::new(&config, seed);
            file.append(first_block);
            io::Result::Ok((recorder, file))
        };
        let recording = options.map(start).transpose()?;
        Ok(Self { node: Node::new(config, seed), recording })
    }

    pub fn handle(&mut self, now_ms: u64, input: Input<'_>) {
        if let Some((recorder, _)) = &mut self.recording {
            recorder.note_input(now_ms, &input);
        }
        self.node.handle(now_ms, input);
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        let action = self.node.poll_action()?;
        if let Some((recorder, _)) = &mut self.recording {
            recorder.note_action(&action);
        }
        Some(action)
    }

    pub fn end_turn(&mut self) {
        if let Some((recorder, file)) = &mut self.recording {
            recorder.take().into_iter().for_each(|block| file.append(block));
        }
        self.recording.take_if(|(_, file)| file.has_ended());
    }

    pub fn deadline(&self) -> Option<u64> {
        self.node.deadline()
    }

    pub fn status(&self) -> Status {
        self.node.status()
    }
}

impl Drop for RecordedNode {
    fn drop(&mut self) {
        if let Some((recorder, file)) = &mut self.recording {
            let (block, ending) = match thread::panicking() {
                true => (recorder.take_unchecked(), Ending::Panic),
                false => (recorder.take(), Ending::Stopped),
            };
            block.into_iter().for_each(|block| file.append(block));
            file.end(ending);
        }
    }
}
