//! Messages in columns: the unit in which everything moves.

use std::{ops::Range, sync::Arc};

use crate::{Column, ColumnBuilder, Headers, Record, RecordRef, Time};

/// An immutable run of messages, held as columns. Cloning is cheap.
///
/// Aim for about 1 MiB: one message that a user keeps holds its whole batch in memory.
#[derive(Clone, Debug, Default)]
pub struct Batch(Arc<BatchParts>);

/// The columns of a [`Batch`].
#[derive(Debug, Default)]
pub struct BatchParts {
    /// The values.
    pub values: Column,
    /// The keys.
    pub keys: Column,
    /// Each message's packed [`Headers`], or null for none.
    pub headers: Column,
    /// Each message's time in nanoseconds, or [`Batch::NO_TIME`]. Its length is the batch's.
    pub times: Vec<i64>,
}

impl Batch {
    /// Stands in the time column for a message that has no time yet.
    pub const NO_TIME: i64 = i64::MIN;

    /// What a message costs in memory beside its own bytes.
    pub const ROW_OVERHEAD: usize = 20;

    /// A batch of these columns, or `None` if their lengths differ.
    pub fn from_parts(parts: BatchParts) -> Option<Self> {
        let fits = |column: &Column| [0, parts.times.len()].contains(&column.ends().len());
        (fits(&parts.values) && fits(&parts.keys) && fits(&parts.headers))
            .then(|| Self(Arc::new(parts)))
    }

    /// The columns.
    #[inline]
    pub fn parts(&self) -> &BatchParts {
        &self.0
    }

    /// The number of messages.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.times.len()
    }

    /// Whether it holds no message.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that it takes, which is what buffer limits count.
    pub fn memory(&self) -> usize {
        self.size_of(0..self.len()) + self.len() * Self::ROW_OVERHEAD
    }

    /// The sum of [`RecordRef::size`] over `rows`.
    pub fn size_of(&self, rows: Range<usize>) -> usize {
        let BatchParts { values, keys, headers, .. } = self.parts();
        [values, keys, headers]
            .iter()
            .map(|column| column.start(rows.end) - column.start(rows.start))
            .sum()
    }

    /// One message.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline]
    pub fn get(&self, row: usize) -> RecordRef<'_> {
        let time = self.0.times[row];
        RecordRef {
            value: self.0.values.get(row),
            key: self.0.keys.get(row),
            headers: Headers::from_packed(self.0.headers.get(row).unwrap_or_default()),
            time: (time != Self::NO_TIME).then_some(Time::from_nanos(time)),
        }
    }

    /// Every message, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = RecordRef<'_>> {
        (0..self.len()).map(|row| self.get(row))
    }

    /// Some consecutive rows. Their bytes are shared, not copied.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        if rows == (0..self.len()) {
            return self.clone();
        }
        Self(Arc::new(BatchParts {
            values: self.0.values.slice(rows.start, rows.end),
            keys: self.0.keys.slice(rows.start, rows.end),
            headers: self.0.headers.slice(rows.start, rows.end),
            times: self.0.times[rows].to_vec(),
        }))
    }
}

impl<'a> FromIterator<RecordRef<'a>> for Batch {
    fn from_iter<I: IntoIterator<Item = RecordRef<'a>>>(records: I) -> Self {
        let mut builder = BatchBuilder::default();
        records.into_iter().for_each(|record| builder.push(record));
        builder.finish()
    }
}

impl<'a> FromIterator<&'a Record> for Batch {
    fn from_iter<I: IntoIterator<Item = &'a Record>>(records: I) -> Self {
        records.into_iter().map(Record::view).collect()
    }
}

/// Builds a [`Batch`], copying each message in once.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    values: ColumnBuilder,
    keys: ColumnBuilder,
    headers: ColumnBuilder,
    times: Vec<i64>,
}

impl BatchBuilder {
    /// A builder with room for `rows` messages whose values take `bytes` in all.
    pub fn with_capacity(rows: usize, bytes: usize) -> Self {
        let mut builder = Self::default();
        builder.values.reserve(rows, bytes);
        builder.times.reserve(rows);
        builder
    }

    /// Adds a message.
    ///
    /// # Panics
    /// If a column reaches 2 GiB.
    #[inline]
    pub fn push(&mut self, record: RecordRef<'_>) {
        self.values.push(record.value);
        self.keys.push(record.key);
        if record.headers.is_empty() {
            self.headers.push(None);
        } else {
            self.headers.push_with(|out| record.headers.pack_all(out));
        }
        self.times.push(record.time.map_or(Batch::NO_TIME, Time::nanos));
    }

    /// The number of messages so far.
    #[inline]
    pub fn len(&self) -> usize {
        self.times.len()
    }

    /// Whether it holds no message yet.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// What [`Batch::memory`] will say.
    #[inline]
    pub fn memory(&self) -> usize {
        self.values.bytes()
            + self.keys.bytes()
            + self.headers.bytes()
            + self.len() * Batch::ROW_OVERHEAD
    }

    /// The messages so far. The builder is empty afterwards.
    pub fn finish(&mut self) -> Batch {
        let Self { values, keys, headers, times } = std::mem::take(self);
        let (values, keys, headers) = (values.finish(), keys.finish(), headers.finish());
        Batch(Arc::new(BatchParts { values, keys, headers, times }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Bytes, Header};

    fn awkward() -> Vec<Record> {
        let mut tombstone = Record::default().header("a", "1").header("a", "");
        tombstone.headers.push(Header { name: Bytes::from_static(b"\xff"), value: None });
        vec![
            Record::default(),
            Record::new(""),
            tombstone,
            Record::new("value").key("").time(Time::from_nanos(-1)),
            Record::new((0..=255).collect::<Vec<u8>>()).key("k"),
            Record::new("last"),
        ]
    }

    #[test]
    fn every_slice_keeps_nulls_apart_from_empties() {
        let records = awkward();
        let batch: Batch = records.iter().collect();
        for from in 0..=records.len() {
            for to in from..=records.len() {
                let slice = batch.slice(from..to);
                assert_eq!(slice.iter().map(Record::from).collect::<Vec<_>>(), records[from..to]);
                let size: usize = records[from..to].iter().map(|record| record.view().size()).sum();
                assert_eq!((batch.size_of(from..to), slice.size_of(0..to - from)), (size, size));
            }
        }
    }

    #[test]
    fn columns_that_do_not_fit_are_refused() {
        let data = Bytes::from_static(b"abc");
        assert!(Column::from_parts(data.clone(), vec![2, 1, 3]).is_none());
        assert!(Column::from_parts(data.clone(), vec![1, 4]).is_none());
        let values = Column::from_parts(data, vec![1, 3]).unwrap();
        assert!(
            Batch::from_parts(BatchParts { values, times: vec![0], ..Default::default() })
                .is_none()
        );
    }

    #[test]
    fn cut_headers_end_the_iteration() {
        let mut packed = Vec::new();
        Headers::pack(&mut packed, b"name", Some(b"value"));
        for cut in 0..packed.len() {
            assert_eq!(Headers::from_packed(&packed[..cut]).count(), 0);
        }
    }
}
