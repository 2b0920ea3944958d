//! A set of addresses.

use std::collections::BTreeMap;
use std::ops::Range;

/// The end of each range by its start. No two touch.
#[derive(Debug, Default)]
pub(crate) struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(start, end)| *start..*end)
    }

    /// Its parts that are in `range`.
    pub fn within(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let before = self.0.range(..range.end).rev().take_while(|(_, end)| **end > range.start && !range.is_empty());
        before.map(|(start, end)| *start.max(&range.start)..*end.min(&range.end)).collect()
    }

    pub fn add(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &end)) = self.0.range(..=range.end).next_back().filter(|(_, end)| **end >= range.start)
        {
            self.0.remove(&start);
            range = start.min(range.start)..end.max(range.end);
        }
        self.0.insert(range.start, range.end);
    }

    /// Takes out its parts that are in `range`, and gives them.
    pub fn take(&mut self, range: &Range<u64>) -> Vec<Range<u64>> {
        let parts = self.within(range);
        for part in &parts {
            let Some((&start, &end)) = self.0.range(..=part.start).next_back() else { continue };
            self.0.remove(&start);
            self.0.extend([(start, part.start), (part.end, end)].into_iter().filter(|(start, end)| start < end));
        }
        parts
    }
}

impl Extend<Range<u64>> for Ranges {
    fn extend<T: IntoIterator<Item = Range<u64>>>(&mut self, ranges: T) {
        ranges.into_iter().for_each(|range| self.add(range));
    }
}
