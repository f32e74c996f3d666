//! What a run leaves for the next. It is kept in Leveret's global parameters, so it is the same from
//! any machine, and goes with the data that it describes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::ctl::text::items;
use crate::ctl::{Api, route};

pub(super) const PREFIX: &str = "leveret-migration-";
const VERSION: u64 = 1;

/// A value in numbered parts, since one parameter has a limited size.
pub(super) struct Record {
    stem: String,
}

impl Record {
    pub fn new(source_id: &str, subject: &str) -> Self {
        Self { stem: format!("{PREFIX}{source_id}-{subject}-") }
    }

    fn name(&self, number: usize) -> String {
        format!("{}{number}", self.stem)
    }

    pub fn read(&self, leveret: &Api) -> Result<Vec<Value>> {
        let all = leveret.get(route(&["global-parameters"]))?;
        let mut parts = Vec::new();
        while let Some(part) = items(&all).iter().find(|it| it["name"] == self.name(parts.len())) {
            let (name, value) = (&part["name"], &part["value"]);
            ensure!(value["version"] == VERSION, "the parameter {name} is from another version");
            parts.push(value["content"].clone());
        }
        Ok(parts)
    }

    /// One part, as an entry of a file of definitions.
    pub fn entry(&self, number: usize, content: Value) -> Value {
        json!({"name": self.name(number), "value": {"version": VERSION, "content": content}})
    }

    pub fn write(&self, leveret: &Api, number: usize, content: Value) -> Result<()> {
        leveret.put(route(&["global-parameters", &self.name(number)]), self.entry(number, content))
    }
}
