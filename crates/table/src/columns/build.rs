//! Turns nodes into Arrow arrays. Each is left empty, with its type.

use std::{mem::take, sync::Arc};

use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
    ListArray, MapArray, NullArray, StringArray, StructArray, UInt64Array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef};

use super::{
    declared,
    node::{Kind, MAX_LEVELS, MAX_MEMBERS, Node, Offsets, Reason, Texts, map_parts},
    object::{Object, Others},
};
use crate::{
    JSON_EXTENSION,
    error::{Fault, excerpt},
    with_extension,
};

type Built = (FieldRef, ArrayRef);

impl Offsets {
    pub fn build(&mut self, items: usize) -> Result<OffsetBuffer<i32>, Fault> {
        if i32::try_from(items).is_err() {
            return Err(Fault::new("a column of one table holds less than 2 GiB")
                .remedy("Convert fewer messages at a time"));
        }
        Ok(OffsetBuffer::new(take(self).0.into()))
    }
}

impl Texts {
    pub fn binary(&mut self, nulls: Option<NullBuffer>) -> Result<BinaryArray, Fault> {
        let offsets = self.offsets.build(self.data.len())?;
        Ok(BinaryArray::try_new(offsets, take(&mut self.data).into(), nulls)?)
    }

    fn strings(&mut self, nulls: Option<NullBuffer>) -> Result<StringArray, Fault> {
        Ok(StringArray::try_from_binary(self.binary(nulls)?)?)
    }
}

impl Node {
    /// `holder` tells which rows have the object that this is a member of.
    fn build(&mut self, name: &str, holder: Option<&NullBuffer>) -> Result<Built, Fault> {
        let rows = self.len();
        let nulls = self.valid.finish();
        let declared = self.declared.as_ref();
        if let Some(nulls) = nulls.as_ref().filter(|_| declared.is_some_and(|f| !f.is_nullable())) {
            let missing =
                |row: &usize| nulls.is_null(*row) && holder.is_none_or(|h| h.is_valid(*row));
            if let Some(row) = (0..rows).find(missing) {
                return Err(Fault::new("it is null or missing, which the schema forbids").at(row));
            }
        }
        let mut json = matches!(self.kind, Kind::Json(..));
        let array: ArrayRef = match &mut self.kind {
            Kind::Null => Arc::new(NullArray::new(rows)),
            Kind::Bool(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Kind::Int(values) => Arc::new(Int64Array::new(take(values).into(), nulls)),
            Kind::Wide(values) if self.negative || self.beyond_u64 => Arc::new(
                Decimal128Array::new(take(values).into(), nulls).with_precision_and_scale(38, 0)?,
            ),
            Kind::Wide(values) => {
                Arc::new(UInt64Array::new(values.drain(..).map(|int| int as u64).collect(), nulls))
            }
            Kind::Float(values) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            Kind::Text(texts) | Kind::Json(texts, _) => Arc::new(texts.strings(nulls)?),
            Kind::List(offsets, items) => {
                let offsets = offsets.build(items.len())?;
                let (field, items) =
                    items.build("item", None).map_err(|fault| fault.in_lists(&offsets))?;
                Arc::new(ListArray::try_new(field, offsets, items, nulls)?)
            }
            // Parquet cannot store a struct that has no fields.
            Kind::Struct(object) if object.members.is_empty() && declared.is_none() => {
                json = true;
                let present = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                Arc::new(StringArray::from_iter((0..rows).map(|row| present(row).then_some("{}"))))
            }
            Kind::Struct(object) => {
                let (fields, arrays): (Vec<_>, _) = object.build(rows, nulls.as_ref())?;
                Arc::new(StructArray::try_new_with_length(fields.into(), arrays, nulls, rows)?)
            }
            Kind::Map(offsets, names, values) => {
                let Some(DataType::Map(entries, sorted)) = declared.map(|f| f.data_type()) else {
                    unreachable!("only a schema makes a map")
                };
                let parts = map_parts(entries)?;
                let offsets = offsets.build(values.len())?;
                let lift = |fault: Fault| fault.in_lists(&offsets);
                let names = Arc::new(names.strings(None)?);
                let names = declared::convert(names, parts[0].data_type()).map_err(lift)?;
                let (_, values) = values.build("value", None).map_err(lift)?;
                let pairs = StructArray::try_new(parts.clone(), vec![names, values], None)?;
                Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, *sorted)?)
            }
        };
        if let Some(field) = declared {
            return Ok((field.clone(), declared::convert(array, field.data_type())?));
        }
        let field = Field::new(name, array.data_type().clone(), true);
        Ok((Arc::new(if json { with_extension(field, JSON_EXTENSION) } else { field }), array))
    }

    fn tell(&mut self, path: &str, notices: &mut Vec<String>) {
        match &mut self.kind {
            Kind::Json(_, reason) => notices.extend(reason.take().map(|reason| {
                let why = match reason {
                    Reason::Mixed => "has values of several types".to_owned(),
                    Reason::Range => {
                        "has numbers that no one numeric type holds exactly".to_owned()
                    }
                    Reason::Deep => format!("is nested more than {MAX_LEVELS} levels deep"),
                    Reason::Dictionary => format!("has more than {MAX_MEMBERS} different names"),
                };
                format!("field `{path}` {why}, so its column holds JSON text")
            })),
            Kind::List(_, items) | Kind::Map(_, _, items) => {
                items.tell(&format!("{path}[]"), notices);
            }
            Kind::Struct(object) => object.tell(&format!("{path}."), notices),
            _ => {}
        }
    }
}

impl Object {
    pub fn build(
        &mut self,
        rows: usize,
        present: Option<&NullBuffer>,
    ) -> Result<(Vec<FieldRef>, Vec<ArrayRef>), Fault> {
        let kept = self.members.iter_mut().filter_map(|m| Some((&m.name, m.node.as_mut()?)));
        kept.map(|(name, node)| {
            node.resize(rows);
            node.build(name, present).map_err(|fault| fault.within(name))
        })
        .collect()
    }

    /// Adds what the user has not been told yet about the fields under `prefix`.
    pub fn tell(&mut self, prefix: &str, notices: &mut Vec<String>) {
        let mut left_out = Vec::new();
        for member in &mut self.members {
            let path = || format!("{prefix}{}", excerpt(&member.name));
            let Some(node) = &mut member.node else {
                if self.others == Others::Reported && !std::mem::replace(&mut member.told, true) {
                    left_out.push(format!("`{}`", path()));
                }
                continue;
            };
            if member.repeated && !std::mem::replace(&mut member.told, true) {
                let path = path();
                notices.push(format!("an object has field `{path}` twice, and the last is kept"));
            }
            if !matches!(node.kind, Kind::Text(_) | Kind::Int(_) | Kind::Float(_) | Kind::Bool(_)) {
                node.tell(&path(), notices);
            }
        }
        if !left_out.is_empty() {
            let more = if left_out.len() > 20 { " and more" } else { "" };
            left_out.truncate(20);
            notices.push(format!("not in the schema, so left out: {}{more}", left_out.join(", ")));
        }
    }
}
