//! Which messages a damaged page must cost, by the format in `docs/storage.md`.

use std::ops::Range;

use leveret_sim_file::File;

/// The messages that cannot be saved from `read`, end to end as they were written. They are those
/// whose own bytes are wrong, or all of them if the page and both copies of its index are damaged.
pub(super) fn touched_messages(file: &File, read: Range<usize>) -> Vec<u8> {
    let is_wrong = |range: &Range<usize>| file.read(range.clone()) != file.written(range.clone());
    let starts: Vec<_> = file.part_starts.range(read.clone()).copied().collect();
    // A read without the page's indexes is of one large message, or is a first try, which loses
    // nothing.
    let [before, start, end] = starts[..] else { return file.written(read).to_vec() };
    if is_wrong(&(before..start)) && is_wrong(&(end..read.end)) && is_wrong(&(start..end)) {
        return file.written(start..end).to_vec();
    }
    let messages = message_ranges(file.written(start..end)).into_iter();
    let touched = messages.map(|it| start + it.start..start + it.end).filter(is_wrong);
    touched.flat_map(|range| file.written(range)).copied().collect()
}

fn message_ranges(page: &[u8]) -> Vec<Range<usize>> {
    let entry_bytes = if page.last() == Some(&0) { 4 } else { 12 };
    // A page does not say how many messages it has, but the last one ends where the table begins.
    let ends = (1..).find_map(|count| {
        let table = page.len() - 1 - count * entry_bytes;
        let ends = page[table..][..4 * count].as_chunks().0.iter();
        let ends: Vec<_> = ends.map(|end| u32::from_le_bytes(*end) as usize).collect();
        (ends.last() == Some(&table) && ends.is_sorted()).then_some(ends)
    });
    let ends = ends.expect("a page has a table");
    [0].iter().chain(&ends).zip(&ends).map(|(&start, &end)| start..end).collect()
}
