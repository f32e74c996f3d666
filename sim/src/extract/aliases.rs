//! Gives an alias to each name that the broker made up and that a later step uses.

use std::collections::BTreeMap;

use leveret_core::Chooser;

use crate::generated_names::chooser_of;
use crate::model::REPLY_TO;
use crate::scenario::op::ALIAS_SIGN;
use crate::scenario::{ClientId, Fields, Op, Step, Value};

#[derive(Debug, Default)]
pub(super) struct Aliases {
    /// The step that each name was made for, and what steps say in its place once they do.
    origins: BTreeMap<String, usize>,
    given: BTreeMap<String, String>,
    /// The steps that asked for a name which the recording does not show.
    unknown: Vec<(usize, Chooser)>,
}

impl Aliases {
    pub fn note_origin(&mut self, name: &str, step: usize) {
        self.origins.insert(name.into(), step);
    }

    pub fn rename(&mut self, name: &str, to: String) {
        self.given.insert(name.into(), to);
    }

    /// Notes what the broker must have made up for a step, without knowing the names.
    pub fn note_unknown(&mut self, op: &Op, step: usize) {
        let asked = match op {
            Op::DeclareQueue(it) => &[(Chooser::QueueName, it.queue.is_empty() && !it.passive)][..],
            Op::Consume(it) => &[
                (Chooser::ConsumerTag, it.tag.is_empty()),
                (Chooser::ReplyAddress, it.queue == REPLY_TO),
            ],
            _ => return,
        };
        self.unknown.extend(asked.iter().filter(|it| it.1).map(|it| (step, it.0.clone())));
    }

    /// Rewrites `step`, and the one of the `earlier` steps that a name in it comes from.
    pub fn apply(&mut self, step: &mut Step, earlier: &mut [Step]) {
        let actor = (step.client, step.channel);
        // A client that recovers its consumers gives them the tags that they had.
        if let Op::Consume(it) = &step.op
            && chooser_of(&it.tag).is_some()
        {
            self.rename(&it.tag, it.tag.clone());
        }
        for (field_name, field) in step.op.fields() {
            let is_route = matches!(field_name, "queue" | "key" | "reply_to");
            if !is_route && !matches!(field_name, "tag" | "destination" | "name" | "to") {
                continue;
            }
            let Some(Value::Text(name)) = field.get() else { continue };
            let spelling = match chooser_of(&name) {
                Some(chooser) => self.alias(name, chooser, actor, earlier),
                None => (is_route && name.starts_with(ALIAS_SIGN))
                    .then(|| format!("{ALIAS_SIGN}{name}")),
            };
            if let Some(spelling) = spelling {
                field.set(Some(&Value::Text(spelling))).expect("it held text");
            }
        }
    }

    fn alias(
        &mut self,
        name: String,
        chooser: Chooser,
        actor: (ClientId, u16),
        earlier: &mut [Step],
    ) -> Option<String> {
        if let Some(alias) = self.given.get(&name) {
            return Some(alias.clone());
        }
        let origin = self.origins.remove(&name).or_else(|| self.guess(&chooser, actor, earlier))?;
        let (field, kind) = match (&mut earlier[origin].op, chooser) {
            (Op::DeclareQueue(it), _) => (&mut it.alias, "queue"),
            (Op::Consume(it), Chooser::ConsumerTag) => (&mut it.alias, "consumer"),
            (Op::Consume(it), _) => (&mut it.reply_alias, "address"),
            _ => return None,
        };
        let alias = field.insert(format!("{ALIAS_SIGN}{kind}{}", self.given.len() + 1));
        self.given.insert(name, alias.clone());
        Some(alias.clone())
    }

    /// A new name is most likely the last that its user asked for, or else the last that anyone did.
    fn guess(
        &mut self,
        chooser: &Chooser,
        (client, channel): (ClientId, u16),
        earlier: &[Step],
    ) -> Option<usize> {
        let latest = |fits: &dyn Fn(&Step) -> bool| {
            self.unknown.iter().rposition(|it| it.1 == *chooser && fits(&earlier[it.0]))
        };
        let found = match chooser {
            Chooser::ConsumerTag => latest(&|it| (it.client, it.channel) == (client, channel)),
            Chooser::QueueName => latest(&|it| it.client == client).or_else(|| latest(&|_| true)),
            _ => latest(&|_| true),
        };
        Some(self.unknown.remove(found?).0)
    }
}
