//! The names that the broker makes up, which differ from run to run.

use leveret_core::Chooser;

/// The start of each kind of name, and the length of the random part that follows.
const KINDS: [(Chooser, &str, usize); 3] = [
    (Chooser::QueueName, "amq.gen-", 22),
    (Chooser::ConsumerTag, "amq.ctag-", 22),
    (Chooser::ReplyAddress, "amq.rabbitmq.reply-to.", 49),
];

/// What `name` was made up for, if it has the shape of such a name.
pub(crate) fn chooser_of(name: &str) -> Option<Chooser> {
    let fits = |start, len| name.strip_prefix(start).is_some_and(|rest| rest.len() == len);
    KINDS.into_iter().find(|&(_, start, len)| fits(start, len)).map(|it| it.0)
}

/// `text` with `...` for the random part of each such name in it.
pub(crate) fn without_generated_names(text: &str) -> String {
    let (mut done, mut rest) = (String::new(), text);
    while let Some(at) = rest.find("amq.") {
        let kind = KINDS.iter().find(|it| rest[at..].starts_with(it.1));
        let (start, len) = kind.map_or(("amq.", 0), |it| (it.1, it.2));
        let (kept, after) = rest.split_at(at + start.len());
        let is_random = |it: &u8| it.is_ascii_alphanumeric() || b"+/=.".contains(it);
        let random = after.bytes().take(len).take_while(is_random).count();
        done.extend([kept, if random > 0 { "..." } else { "" }]);
        rest = &after[random..];
    }
    done + rest
}
