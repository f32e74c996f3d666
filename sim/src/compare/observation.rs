//! What clients see, as lines of text, without the parts that may differ between correct brokers.

use std::fmt;

use leveret_core::wire::*;

use super::connection::Received;

/// The first word of a line, and the name of one of its fields.
pub(super) type Field = (&'static str, &'static str);

/// What follows one of these in a name is random.
const GENERATED: [&str; 3] = ["amq.gen-", "amq.ctag-", "amq.rabbitmq.reply-to."];

/// One thing that a client has seen.
#[derive(Debug, Clone, Default)]
pub(super) struct Line {
    /// A client's channel, a queue, or the HTTP API.
    who: String,
    /// Order is compared only within a sequence, such as the deliveries to one consumer.
    pub sequence: String,
    /// A method's name, and then its fields as `name=value`.
    pub words: Vec<String>,
    /// Shown and not compared.
    remark: String,
    /// The id of the message, if this is a delivery, and the payload of its content header.
    pub delivered: Option<(String, Vec<u8>)>,
}

impl PartialEq for Line {
    fn eq(&self, other: &Self) -> bool {
        (&self.who, &self.words) == (&other.who, &other.words)
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.who, self.words.join(" "))?;
        if self.remark.is_empty() { Ok(()) } else { write!(f, " // {:?}", self.remark) }
    }
}

impl Line {
    pub fn new(who: impl Into<String>, words: &str) -> Self {
        Self { who: who.into(), words: words.split(' ').map(mask).collect(), ..Self::default() }
    }

    pub fn with_remark(self, remark: &[u8]) -> Self {
        Self { remark: String::from_utf8_lossy(remark).into(), ..self }
    }

    /// A line for each publish, however the broker has batched its answers.
    pub fn of_confirm(who: String, method: &str, number: u64) -> Self {
        let sequence = format!("confirm {number:020}");
        Self { sequence, ..Self::new(who, &format!("{method} publish={number}")) }
    }

    pub fn of_method(who: String, received: &Received) -> Self {
        let method = received.method();
        let mut line = match method {
            Method::ChannelClose(ChannelClose { code, text, class, method: index })
            | Method::ConnectionClose(ConnectionClose { code, text, class, method: index }) => {
                let words = format!("{} code={code} on={class}.{index}", method.name());
                Self::new(who, &words).with_remark(text)
            }
            _ => Self::new(who, &method.to_string()),
        };
        let header = ContentHeader::decode(&received.header);
        let Ok(properties) = header.and_then(|it| Properties::decode(it.properties)) else {
            return line;
        };
        line.add_content(&properties, &received.body);
        match method {
            Method::BasicReturn(_) => line.sequence = "return".into(),
            Method::BasicDeliver(it) => {
                line.sequence = format!("consumer {}", mask(it.consumer_tag))
            }
            _ => {}
        }
        if !matches!(method, Method::BasicReturn(_)) {
            let id = properties.message_id.unwrap_or_default().escape_ascii().to_string();
            line.delivered = Some((id, received.header.clone()));
        }
        line
    }

    fn add_content(&mut self, it: &Properties<'_>, body: &[u8]) {
        let texts = [
            ("message_id", it.message_id),
            ("content_type", it.content_type),
            ("content_encoding", it.content_encoding),
            ("correlation_id", it.correlation_id),
            ("reply_to", it.reply_to),
            ("expiration", it.expiration),
            ("type", it.kind),
            ("user_id", it.user_id),
            ("app_id", it.app_id),
            ("cluster_id", it.cluster_id),
        ];
        for (name, text) in texts {
            self.words.extend(text.map(|it| mask(&format!("{name}={}", it.escape_ascii()))));
        }
        let numbers = [
            ("delivery_mode", it.delivery_mode.map(u64::from)),
            ("priority", it.priority.map(u64::from)),
            ("timestamp", it.timestamp),
        ];
        self.words
            .extend(numbers.iter().filter_map(|(name, it)| Some(format!("{name}={}", (*it)?))));
        self.words.push(format!("body={}:{:08x}", body.len(), crc32fast::hash(body)));
        let mut headers = Vec::new();
        for (key, value) in it.headers.unwrap_or_default().iter() {
            flatten(key.escape_ascii().to_string(), value, &mut headers);
        }
        headers.sort();
        self.words.extend(headers);
    }

    /// Only which message has gone to whom, or how many are ready.
    pub fn delivery_or_count(&self) -> Option<Self> {
        let word = match &self.delivered {
            Some((id, _)) => id,
            None => self.words.iter().find(|it| it.starts_with("ready="))?,
        };
        Some(Self::new(&*self.who, word))
    }

    pub fn leave_out(&mut self, (first_word, field): Field) {
        if self.words[0] == first_word {
            self.words.retain(|it| it.split('=').next() != Some(field));
        }
    }

    pub fn has_word(&self, start: &str) -> bool {
        self.words.iter().any(|it| it.starts_with(start))
    }
}

/// Puts lines into an order that does not depend on how their sequences were interleaved.
pub(super) fn sort(lines: &mut [Line]) {
    lines.sort_by(|a, b| (&a.who, &a.sequence).cmp(&(&b.who, &b.sequence)));
    // The consumers of a deleted queue are cancelled in no particular order.
    let are_cancels = |a: &Line, b: &Line| {
        a.who == b.who && [a, b].iter().all(|it| it.words[0] == "basic.cancel")
    };
    lines.chunk_by_mut(are_cancels).for_each(|run| run.sort_by(|a, b| a.words.cmp(&b.words)));
}

/// Brokers write the `x-` headers, so times and the widths of integers do not count in those.
fn flatten(path: String, value: Value<'_>, words: &mut Vec<String>) {
    let shown = match (value, value.as_integer()) {
        (Value::Table(table), _) if !table.is_empty() => {
            let child = |key: &[u8]| format!("{path}.{}", key.escape_ascii());
            return table.iter().for_each(|(key, it)| flatten(child(key), it, words));
        }
        (Value::Array(array), _) if array.iter().next().is_some() => {
            let items = array.iter().enumerate();
            return items.for_each(|(index, it)| flatten(format!("{path}[{index}]"), it, words));
        }
        (Value::String(text), _) => format!("\"{}\"", text.escape_ascii()),
        (Value::Timestamp(_), _) if path.starts_with("x-") => "(time)".into(),
        (_, Some(number)) if path.starts_with("x-") => number.to_string(),
        _ => format!("{value:?}"),
    };
    words.push(mask(&format!("{path}={shown}")));
}

fn mask(word: &str) -> String {
    let end = GENERATED.iter().find_map(|it| Some(word.find(it)? + it.len()));
    end.map_or_else(|| word.into(), |end| format!("{}*", &word[..end]))
}
