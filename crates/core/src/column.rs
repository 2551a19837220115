//! A column of nullable byte strings in one buffer.

use bytes::Bytes;

/// Byte strings, each possibly null, in one buffer.
///
/// Each row has an *end*: where its bytes stop in the buffer, with [`Column::NULL`] set for a null.
/// A column whose rows are all null has no ends at all, so a missing key costs nothing.
#[derive(Clone, Debug, Default)]
pub struct Column {
    data: Bytes,
    ends: Vec<u32>,
}

impl Column {
    /// The bit of an end that marks a null row.
    pub const NULL: u32 = 1 << 31;

    /// A column over `data`, or `None` if the ends go backwards or do not finish where it does.
    pub fn from_parts(data: Bytes, ends: Vec<u32>) -> Option<Self> {
        let last = ends.last().map_or(0, |end| end & !Self::NULL);
        let ordered = ends.is_sorted_by_key(|end| end & !Self::NULL);
        (ordered && last as usize == data.len()).then_some(Self { data, ends })
    }

    /// The bytes of all rows, end to end.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// The end of each row, or nothing if all rows are null.
    pub fn ends(&self) -> &[u32] {
        &self.ends
    }

    /// The bytes of a row, or `None` for a null.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        let end = *self.ends.get(row)?;
        (end & Self::NULL == 0).then(|| &self.data[self.start(row)..end as usize])
    }

    /// Where `row` starts in the buffer. The row after the last starts at its end.
    #[inline]
    pub(crate) fn start(&self, row: usize) -> usize {
        match row.checked_sub(1).and_then(|before| self.ends.get(before)) {
            Some(end) => (end & !Self::NULL) as usize,
            None => 0,
        }
    }

    /// The rows `from..to`, sharing this column's buffer.
    pub(crate) fn slice(&self, from: usize, to: usize) -> Self {
        if self.ends.is_empty() {
            return Self::default();
        }
        let base = self.start(from);
        let ends = self.ends[from..to].iter().map(|end| end - base as u32).collect();
        Self { data: self.data.slice(base..self.start(to)), ends }
    }
}

/// Builds a [`Column`] row by row.
#[derive(Debug, Default)]
pub struct ColumnBuilder {
    data: Vec<u8>,
    ends: Vec<u32>,
    leading_nulls: usize,
}

impl ColumnBuilder {
    /// Makes room for `rows` more rows of `bytes` bytes in all.
    pub fn reserve(&mut self, rows: usize, bytes: usize) {
        self.ends.reserve(rows);
        self.data.reserve(bytes);
    }

    /// Adds a row.
    ///
    /// # Panics
    /// If the column reaches 2 GiB.
    #[inline]
    pub fn push(&mut self, row: Option<&[u8]>) {
        match row {
            Some(bytes) => self.push_with(|data| data.extend_from_slice(bytes)),
            None if self.ends.is_empty() => self.leading_nulls += 1,
            None => self.ends.push(self.data.len() as u32 | Column::NULL),
        }
    }

    /// Adds a row that `fill` appends to the buffer.
    #[inline]
    pub(crate) fn push_with(&mut self, fill: impl FnOnce(&mut Vec<u8>)) {
        if self.leading_nulls > 0 {
            self.ends.resize(std::mem::take(&mut self.leading_nulls), Column::NULL);
        }
        fill(&mut self.data);
        assert!(self.data.len() < Column::NULL as usize, "a column holds less than 2 GiB");
        self.ends.push(self.data.len() as u32);
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.data.len()
    }

    /// The finished column.
    pub fn finish(self) -> Column {
        Column { data: self.data.into(), ends: self.ends }
    }
}
