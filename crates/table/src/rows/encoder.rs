//! Writes the values of Arrow arrays as JSON. What JSON cannot hold is an error, where Arrow's own
//! writer would put a null or the text of the error in its place.

use std::{collections::HashSet, fmt::Display, io::Write};

use arrow_array::{
    Array, ArrowPrimitiveType, ListLikeArray, cast::AsArray, downcast_integer, downcast_run_array,
    timezone::Tz, types::*,
};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field, Fields, IntervalUnit, TimeUnit};
use base64::{prelude::BASE64_STANDARD, write::EncoderWriter};
use chrono::{DateTime, Offset, SecondsFormat};
use jiff::SignedDuration;
use serde::Serialize;

use crate::{JSON_EXTENSION, error::Fault, scanner::Scanner};

/// Appends the JSON of one row.
pub(super) type Encoder<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> Result<(), Fault> + 'a>;

type Made<'a> = Result<Encoder<'a>, Fault>;

const STRICT: FormatOptions<'static> = FormatOptions::new().with_display_error(false);

pub(super) fn object<'a>(fields: &'a Fields, arrays: &'a [arrow_array::ArrayRef]) -> Made<'a> {
    let mut seen = HashSet::new();
    let mut members = Vec::new();
    for (field, array) in fields.iter().zip(arrays) {
        let name = field.name();
        if !seen.insert(name) {
            return Err(Fault::new("two columns have this name").remedy("Rename one").within(name));
        }
        let comma = if members.is_empty() { "" } else { "," };
        let token = format!("{comma}{}:", serde_json::Value::from(name.as_str()));
        members.push((name, token, nullable(field, array).map_err(|fault| fault.within(name))?));
    }
    Ok(Box::new(move |row, out| {
        out.push(b'{');
        for (name, token, encode) in &mut members {
            out.extend_from_slice(token.as_bytes());
            encode(row, out).map_err(|fault| fault.within(name))?;
        }
        out.push(b'}');
        Ok(())
    }))
}

pub(super) fn nullable<'a>(field: &'a Field, array: &'a dyn Array) -> Made<'a> {
    let mut encode = value(field, array)?;
    let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(encode);
    };
    Ok(Box::new(move |row, out| if nulls.is_null(row) { null(out) } else { encode(row, out) }))
}

fn value<'a>(field: &'a Field, array: &'a dyn Array) -> Made<'a> {
    macro_rules! integers {
        ($type:ty) => {
            each::<$type>(array, |int, out| plain(&int, out))
        };
    }
    let extension = field.extension_type_name();
    let json = extension == Some(JSON_EXTENSION);
    Ok(match (extension, array.data_type()) {
        // Its numbers count periods from 1970, which no reader could tell from the JSON.
        (Some("pandas.period"), _) => {
            return Err(Fault::new("JSON cannot hold a pandas period")
                .remedy("Convert it to timestamps or strings"));
        }
        (Some("arrow.bool8"), DataType::Int8) => {
            each::<Int8Type>(array, |b, out| plain(&(b != 0), out))
        }
        (Some("arrow.uuid"), DataType::FixedSizeBinary(16)) => {
            let array = array.as_fixed_size_binary();
            Box::new(move |row, out| uuid(array.value(row), out))
        }
        (_, DataType::Null) => Box::new(|_, out| null(out)),
        (_, DataType::Boolean) => {
            let array = array.as_boolean();
            Box::new(move |row, out| plain(&array.value(row), out))
        }
        (_, DataType::Float16) => each::<Float16Type>(array, |real, out| float(real.to_f32(), out)),
        (_, DataType::Float32) => each::<Float32Type>(array, float),
        (_, DataType::Float64) => each::<Float64Type>(array, float),
        (_, DataType::Utf8) => strings(array.as_string::<i32>(), json),
        (_, DataType::LargeUtf8) => strings(array.as_string::<i64>(), json),
        (_, DataType::Utf8View) => strings(array.as_string_view(), json),
        (_, DataType::Binary) => binary(array.as_binary::<i32>()),
        (_, DataType::LargeBinary) => binary(array.as_binary::<i64>()),
        (_, DataType::BinaryView) => binary(array.as_binary_view()),
        (_, DataType::FixedSizeBinary(_)) => binary(array.as_fixed_size_binary()),
        (_, DataType::Timestamp(unit, Some(zone))) => zoned(array, *unit, zone.parse()?),
        (_, DataType::Duration(unit)) => {
            let (counts, unit) = (counts(array), *unit);
            Box::new(move |row, out| quoted(duration(counts[row], unit), out))
        }
        (_, DataType::Interval(IntervalUnit::YearMonth)) => {
            each::<IntervalYearMonthType>(array, |months, out| interval(months, 0, 0, out))
        }
        (_, DataType::Interval(IntervalUnit::DayTime)) => {
            each::<IntervalDayTimeType>(array, |span, out| {
                interval(0, span.days, i64::from(span.milliseconds) * 1_000_000, out)
            })
        }
        (_, DataType::Interval(IntervalUnit::MonthDayNano)) => {
            each::<IntervalMonthDayNanoType>(array, |span, out| {
                interval(span.months, span.days, span.nanoseconds, out)
            })
        }
        (_, DataType::Date64) => each::<Date64Type>(array, |millis, out| {
            quoted(DateTime::from_timestamp_millis(millis).ok_or_else(far_off)?.date_naive(), out)
        }),
        (_, kind) if kind.is_temporal() || kind.is_decimal() => {
            let (formatter, mut text) = (ArrayFormatter::try_new(array, &STRICT)?, String::new());
            let decimal = kind.is_decimal();
            Box::new(move |row, out| {
                text.clear();
                formatter.value(row).write(&mut text).map_err(|_| far_off())?;
                if !decimal {
                    return plain(&text, out);
                }
                // With a negative scale, zero is printed as several zeros, which is not JSON.
                let zero = text.bytes().all(|digit| digit == b'0');
                out.extend_from_slice(if zero { b"0" } else { text.as_bytes() });
                Ok(())
            })
        }
        (_, DataType::List(item)) => list(item, array.as_list::<i32>())?,
        (_, DataType::LargeList(item)) => list(item, array.as_list::<i64>())?,
        (_, DataType::ListView(item)) => list(item, array.as_list_view::<i32>())?,
        (_, DataType::LargeListView(item)) => list(item, array.as_list_view::<i64>())?,
        (_, DataType::FixedSizeList(item, _)) => list(item, array.as_fixed_size_list())?,
        (_, DataType::Struct(fields)) => object(fields, array.as_struct().columns())?,
        (_, DataType::Map(..)) => map(array.as_map())?,
        (_, DataType::Dictionary(..)) => {
            let array = array.as_any_dictionary();
            // With no values every row is null, and there are no keys to look up.
            let keys = if array.values().is_empty() { Vec::new() } else { array.normalized_keys() };
            let mut encode = nullable(field, array.values())?;
            Box::new(move |row, out| encode(keys[row], out))
        }
        (_, DataType::RunEndEncoded(_, values)) => downcast_run_array! {
            array => {
                let mut encode = nullable(values, array.values())?;
                Box::new(move |row, out| encode(array.get_physical_index(row), out))
            },
            other => return Err(unknown(other)),
        },
        (_, DataType::Union(fields, _)) => {
            let array = array.as_union();
            let variant = |(id, field): (i8, &'a arrow_schema::FieldRef)| {
                Ok((id, nullable(field, array.child(id))?))
            };
            let mut variants = fields.iter().map(variant).collect::<Result<Vec<_>, Fault>>()?;
            Box::new(move |row, out| {
                match variants.iter_mut().find(|v| v.0 == array.type_id(row)) {
                    Some((_, encode)) => encode(array.value_offset(row), out),
                    None => Err(unknown(array.data_type())),
                }
            })
        }
        (_, kind) => downcast_integer! {
            kind => (integers),
            other => return Err(unknown(other)),
        },
    })
}

fn unknown(kind: &DataType) -> Fault {
    Fault::new(format!("JSON cannot hold {kind}"))
}

fn far_off() -> Fault {
    Fault::new("the date or time is outside the calendar").remedy("Replace it with a null")
}

fn each<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    write: impl Fn(T::Native, &mut Vec<u8>) -> Result<(), Fault> + 'a,
) -> Encoder<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |row, out| write(values[row], out))
}

fn null(out: &mut Vec<u8>) -> Result<(), Fault> {
    out.extend_from_slice(b"null");
    Ok(())
}

#[inline]
fn plain(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) -> Result<(), Fault> {
    serde_json::to_writer(out, value).map_err(|error| Fault::new(error.to_string()))
}

/// For text that needs no escapes.
fn quoted(text: impl Display, out: &mut Vec<u8>) -> Result<(), Fault> {
    write!(out, "\"{text}\"").map_err(|error| Fault::new(error.to_string()))
}

/// NaN is how pandas and NumPy say "missing", so it becomes null.
fn float<F: Serialize + Copy + Into<f64>>(real: F, out: &mut Vec<u8>) -> Result<(), Fault> {
    if real.into().is_infinite() {
        return Err(Fault::new("JSON cannot hold an infinite number")
            .remedy("Replace it with a null, a number or a string"));
    }
    plain(&real, out)
}

fn uuid(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let [a, b, c, d, e] = [0..4, 4..6, 6..8, 8..10, 10..16]
        .map(|part| bytes[part].iter().fold(0_u64, |sum, byte| sum << 8 | u64::from(*byte)));
    quoted(format_args!("{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}"), out)
}

fn strings<'a>(
    array: impl arrow_array::ArrayAccessor<Item = &'a str> + 'a,
    json: bool,
) -> Encoder<'a> {
    if !json {
        return Box::new(move |row, out| plain(array.value(row), out));
    }
    let mut scratch = Vec::new();
    Box::new(move |row, out| {
        let mut json = Scanner::new(array.value(row), usize::MAX);
        let text = json.value(&mut scratch)?;
        // In valid JSON a line end is white space, and a message should stay on one line.
        out.extend(text.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
        json.end()
    })
}

fn binary<'a>(array: impl arrow_array::ArrayAccessor<Item = &'a [u8]> + 'a) -> Encoder<'a> {
    Box::new(move |row, out| {
        out.push(b'"');
        let mut base64 = EncoderWriter::new(&mut *out, &BASE64_STANDARD);
        let written = base64.write_all(array.value(row)).and_then(|()| base64.finish());
        written.map(|out| out.push(b'"')).map_err(|error| Fault::new(error.to_string()))
    })
}

/// The numbers under a timestamp or a duration.
pub(super) fn counts(array: &dyn Array) -> arrow_buffer::ScalarBuffer<i64> {
    let data = array.to_data();
    arrow_buffer::ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

pub(super) fn duration(count: i64, unit: TimeUnit) -> SignedDuration {
    match unit {
        TimeUnit::Second => SignedDuration::from_secs(count),
        TimeUnit::Millisecond => SignedDuration::from_millis(count),
        TimeUnit::Microsecond => SignedDuration::from_micros(count),
        TimeUnit::Nanosecond => SignedDuration::from_nanos(count),
    }
}

/// ISO 8601, with a sign on each part, since an interval's parts are independent.
fn interval(months: i32, days: i32, nanos: i64, out: &mut Vec<u8>) -> Result<(), Fault> {
    let (sign, size) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs());
    let seconds = format!("{}.{:09}", size / 1_000_000_000, size % 1_000_000_000);
    let seconds = seconds.trim_end_matches('0').trim_end_matches('.');
    quoted(format_args!("P{months}M{days}DT{sign}{seconds}S"), out)
}

fn zoned<'a>(array: &dyn Array, unit: TimeUnit, zone: Tz) -> Encoder<'a> {
    let counts = counts(array);
    Box::new(move |row, out| {
        let utc = match unit {
            TimeUnit::Second => DateTime::from_timestamp_secs(counts[row]),
            TimeUnit::Millisecond => DateTime::from_timestamp_millis(counts[row]),
            TimeUnit::Microsecond => DateTime::from_timestamp_micros(counts[row]),
            TimeUnit::Nanosecond => Some(DateTime::from_timestamp_nanos(counts[row])),
        };
        let utc = utc.ok_or_else(far_off)?;
        let offset = utc.with_timezone(&zone).offset().fix();
        // RFC 3339 has no seconds in an offset, as local mean times do.
        let time = match offset.local_minus_utc() % 60 {
            0 => utc.with_timezone(&offset),
            _ => utc.fixed_offset(),
        };
        plain(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true), out)
    })
}

fn list<'a>(item: &'a Field, array: &'a impl ListLikeArray) -> Made<'a> {
    let mut encode = nullable(item, array.values())?;
    Ok(Box::new(move |row, out| {
        out.push(b'[');
        for (count, index) in array.element_range(row).enumerate() {
            out.extend((count > 0).then_some(b','));
            encode(index, out)?;
        }
        out.push(b']');
        Ok(())
    }))
}

fn map(array: &arrow_array::MapArray) -> Made<'_> {
    let parts = array.entries().fields();
    let mut key = nullable(&parts[0], array.keys())?;
    let mut value = nullable(&parts[1], array.values())?;
    let mut name = Vec::new();
    Ok(Box::new(move |row, out| {
        out.push(b'{');
        let offsets = array.value_offsets();
        for (count, index) in (offsets[row] as usize..offsets[row + 1] as usize).enumerate() {
            out.extend((count > 0).then_some(b','));
            name.clear();
            key(index, &mut name)?;
            // JSON names are strings, so any other key is quoted.
            match name.first() {
                Some(b'"') => out.extend_from_slice(&name),
                _ => plain(&*String::from_utf8_lossy(&name), out)?,
            }
            out.push(b':');
            value(index, out)?;
        }
        out.push(b'}');
        Ok(())
    }))
}
