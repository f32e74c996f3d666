//! Input that is read a line at a time.

use std::io::{self, BufRead, BufReader, Read};

const BUFFER_BYTES: usize = 256 * 1024;

pub(super) struct Lines {
    reader: BufReader<Box<dyn Read + Send>>,
    line: Vec<u8>,
    number: u64,
}

impl Lines {
    pub fn new(input: impl Read + Send + 'static) -> Self {
        let reader = BufReader::with_capacity(BUFFER_BYTES, Box::new(input) as Box<_>);
        Self { reader, line: Vec::new(), number: 0 }
    }

    /// Its number from 1, and its text without the line's end or the input's byte-order mark.
    pub fn next(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        self.line.clear();
        if self.reader.read_until(b'\n', &mut self.line)? == 0 {
            return Ok(None);
        }
        self.number += 1;
        let line = self.line.strip_suffix(b"\n").unwrap_or(&self.line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let unmarked = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| self.number == 1);
        Ok(Some((self.number, unmarked.unwrap_or(line))))
    }

    /// Whether the next line may have to be waited for.
    pub fn may_block(&self) -> bool {
        !self.reader.buffer().contains(&b'\n')
    }
}
