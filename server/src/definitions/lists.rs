//! The lists of a file of definitions, and the keys that their entries may have.

use serde_json::Value;

/// RabbitMQ keeps these two kinds of setting among its parameters.
pub(crate) const VHOST_LIMITS: &str = "vhost-limits";
pub(crate) const OPERATOR_POLICY: &str = "operator_policy";

pub(super) struct List {
    pub name: &'static str,
    /// What one entry is called.
    noun: &'static str,
    keys: &'static str,
    /// Keys that exports have, and that set nothing.
    ignored_keys: &'static str,
}

const fn list(name: &'static str, noun: &'static str, keys: &'static str) -> List {
    List { name, noun, keys, ignored_keys: "" }
}

pub(super) const VHOSTS: List = List {
    ignored_keys: "dir cluster_state defaultqueuetype",
    ..list(
        "vhosts",
        "vhost",
        "name description tags default_queue_type metadata limits protected_from_deletion tracing \
         lavinmq_rules",
    )
};
pub(super) const USERS: List =
    list("users", "user", "name password_hash password hashing_algorithm tags limits permissions");
pub(super) const PERMISSIONS: List =
    list("permissions", "permission of", "user vhost configure write read pattern_syntax");
pub(super) const TOPIC_PERMISSIONS: List = list(
    "topic_permissions",
    "topic permission of",
    "user vhost exchange write read pattern_syntax",
);
pub(super) const GLOBAL_PARAMETERS: List = List {
    ignored_keys: "component",
    ..list("global_parameters", "global parameter", "name value")
};
pub(super) const PARAMETERS: List = list("parameters", "parameter", "name vhost component value");
pub(super) const POLICIES: List =
    list("policies", "policy", "name vhost pattern apply-to priority definition pattern_syntax");
pub(super) const EXCHANGES: List = list(
    "exchanges",
    "exchange",
    "name vhost type durable auto_delete internal arguments arguments_base64",
);
pub(super) const QUEUES: List =
    list("queues", "queue", "name vhost type durable auto_delete arguments arguments_base64");
pub(super) const BINDINGS: List = List {
    ignored_keys: "properties_key",
    ..list(
        "bindings",
        "binding to",
        "source destination destination_type vhost routing_key routing_key_base64 arguments \
         arguments_base64",
    )
};

/// The object inside a vhost's entry.
pub(super) const METADATA: List = list(
    "metadata",
    "metadata",
    "description tags default_queue_type protected_from_deletion lavinmq_rules",
);

pub(super) const OF_BROKER: [List; 5] =
    [USERS, VHOSTS, PERMISSIONS, TOPIC_PERMISSIONS, GLOBAL_PARAMETERS];
pub(super) const OF_VHOST: [List; 5] = [PARAMETERS, POLICIES, EXCHANGES, QUEUES, BINDINGS];

impl List {
    /// Such as `queue "orders" in vhost "/"`.
    pub fn describe(&self, entry: &Value) -> String {
        let name = ["name", "user", "destination"].iter().find_map(|key| entry[key].as_str());
        let Some(name) = name else { return format!("an entry of {:?}", self.name) };
        let vhost = entry["vhost"].as_str().map(|it| format!(" in vhost {}", quote(it)));
        format!("{} {}{}", self.noun, quote(name), vhost.unwrap_or_default())
    }

    /// Each unknown key of `entry`, with the known one that was probably meant.
    pub fn unknown_keys<'a>(
        &'a self,
        entry: &'a Value,
    ) -> impl Iterator<Item = (&'a str, Option<&'static str>)> {
        let is_known = |key: &str| {
            self.keys.split(' ').chain(self.ignored_keys.split_whitespace()).any(|it| it == key)
        };
        let keys = entry.as_object().into_iter().flat_map(|it| it.keys());
        keys.filter(move |key| !is_known(key)).map(|key| (&**key, meant(key, self.keys.split(' '))))
    }
}

/// The candidate that starts most like `key`, whatever their case and punctuation.
pub(super) fn meant(
    key: &str,
    candidates: impl Iterator<Item = &'static str>,
) -> Option<&'static str> {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(u8::is_ascii_alphanumeric).map(|it| it.to_ascii_lowercase())
    }
    let shared = |other: &str| letters(key).zip(letters(other)).take_while(|(a, b)| a == b).count();
    let best = candidates.min_by_key(|it| (usize::MAX - shared(it), it.len()));
    best.filter(|it| shared(it) >= 3)
}

/// Text from a file, short enough for a sentence.
pub(super) fn quote(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(255)])
}
