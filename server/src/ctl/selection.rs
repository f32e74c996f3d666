//! The options that choose messages.

use anyhow::{Result, ensure};
use clap::builder::{NonEmptyStringValueParser as NotEmpty, PossibleValuesParser};
use leveret_core::manage::MessageState;
use serde_json::{Map, Value, json};

type Condition = (String, Option<String>);

// An empty text, as from a variable that is not set, would match every message.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Which messages (all conditions must hold)", next_display_order = 50)]
pub(crate) struct Conditions {
    /// Occurs in the body, the routing key, or the value of a property or a header
    #[arg(long, short, value_parser = NotEmpty::new())]
    text: Option<String>,
    /// Occurs in the body
    #[arg(long, value_name = "TEXT", value_parser = NotEmpty::new())]
    body: Option<String>,
    /// Let --text and --body match ASCII letters in either case
    #[arg(long, short)]
    ignore_case: bool,
    /// Has this header, with this whole value if one is given; may be repeated
    #[arg(long = "header", short = 'H', value_name = "KEY[=VALUE]", value_parser = header)]
    headers: Vec<Condition>,
    /// Has this property, such as message_id=7; may be repeated
    #[arg(long = "property", short = 'P', value_name = "KEY=VALUE", value_parser = property)]
    properties: Vec<Condition>,
    /// Was last published to this exchange; '' is the default one
    #[arg(long, short, value_name = "NAME")]
    exchange: Option<String>,
    /// Has this routing key
    #[arg(long, short = 'k', value_name = "KEY")]
    routing_key: Option<String>,
    /// Is a dead letter from this queue
    #[arg(long, value_name = "QUEUE")]
    died_in: Option<String>,
    /// Is a dead letter for this reason: rejected, expired, maxlen or delivery_limit
    #[arg(long, value_name = "REASON")]
    died_of: Option<String>,
    /// Is in one of these states
    #[arg(long = "state", value_name = "STATE,...", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(MessageState::ALL.map(MessageState::name)))]
    states: Vec<String>,
    /// Has one of these ids, as `queues search` and `peek` show them
    #[arg(long = "id", value_name = "ID,...", value_delimiter = ',')]
    ids: Vec<String>,
}

fn header(text: &str) -> Result<Condition, &'static str> {
    let (key, value) = text.split_once('=').map_or((text, None), |(key, it)| (key, Some(it)));
    if key.is_empty() { Err("give a KEY") } else { Ok((key.into(), value.map(Into::into))) }
}

fn property(text: &str) -> Result<Condition, &'static str> {
    header(text).ok().filter(|(_, value)| value.is_some()).ok_or("give KEY=VALUE")
}

impl Conditions {
    /// The `filter` and the `ids` of a request. It is empty if there is no condition.
    pub(super) fn request(&self) -> Result<Value> {
        let filter = [
            ("text", json!(self.text)),
            ("body", json!(self.body)),
            ("exchange", json!(self.exchange)),
            ("routing_key", json!(self.routing_key)),
            ("died_in", json!(self.died_in)),
            ("died_of", json!(self.died_of)),
            ("states", json!(self.states)),
            ("headers", object(&self.headers)?),
            ("properties", object(&self.properties)?),
        ];
        let mut filter = given(filter);
        if self.ignore_case {
            ensure!(self.text.is_some() || self.body.is_some(), "-i needs --text or --body");
            filter["ignore_case"] = true.into();
        }
        Ok(given([("filter", filter), ("ids", json!(self.ids))]))
    }

    /// An empty key or exchange is valid, but it may come from a variable that is not set.
    pub(super) fn has_only_empty_values(&self) -> Result<bool> {
        let request = self.request()?;
        let filter = request["filter"].as_object();
        Ok(self.ids.is_empty() && filter.is_some_and(|it| it.values().all(|value| value == "")))
    }

    pub(super) fn names_ids_or_states(&self) -> bool {
        !self.ids.is_empty() || !self.states.is_empty()
    }
}

fn given<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let unset = [Value::Null, json!([]), json!({})];
    fields.into_iter().filter(|(_, value)| !unset.contains(value)).collect()
}

fn object(conditions: &[Condition]) -> Result<Value> {
    let mut object = Map::new();
    for (key, value) in conditions {
        let is_new = object.insert(key.clone(), json!(value)).is_none();
        ensure!(is_new, "'{key}' is given twice, and a message can match only one value");
    }
    Ok(object.into())
}
