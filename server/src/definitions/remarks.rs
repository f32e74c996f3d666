//! The sentences in which an import says what it left out or changed.

const MAX_REMARKS: usize = 10_000;

/// Sentences, of which only so many are kept.
#[derive(Debug, Clone, Default)]
pub(crate) struct Remarks {
    kept: Vec<String>,
    more: usize,
}

impl Remarks {
    pub fn push(&mut self, sentence: String) {
        match self.kept.len() < MAX_REMARKS {
            true => self.kept.push(sentence),
            false => self.more += 1,
        }
    }

    pub fn sentences(&self) -> Vec<String> {
        let more = (self.more > 0).then(|| format!("and {} more", self.more));
        self.kept.iter().cloned().chain(more).collect()
    }
}
