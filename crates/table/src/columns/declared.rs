//! Converts the text of values to the types of a user's schema. What a type cannot hold is an
//! error: Arrow's own casts would round it, cut it or make it null.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BinaryArray, Int64Array, NullArray, StringArray, cast::AsArray, timezone::Tz,
    types::Float64Type,
};
use arrow_cast::{cast, parse::string_to_datetime};
use arrow_schema::{DataType, TimeUnit};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::error::{Fault, excerpt};

pub(super) fn misfit(text: &str, target: &DataType) -> Fault {
    Fault::new(format!("`{}` does not fit the schema's {target}", excerpt(text)))
        .remedy("Give the field a wider type, or a string type, which takes any value")
}

pub(super) fn convert(array: ArrayRef, target: &DataType) -> Result<ArrayRef, Fault> {
    if array.data_type() == target {
        return Ok(array);
    }
    if let (Some(lists), DataType::FixedSizeList(_, size)) = (array.as_list_opt::<i32>(), target) {
        let wrong = |row: &usize| lists.is_valid(*row) && lists.value_length(*row) != *size;
        if let Some(row) = (0..lists.len()).find(wrong) {
            let length = lists.value_length(row);
            return Err(
                Fault::new(format!("it has {length} items, not the schema's {size}")).at(row)
            );
        }
    }
    let Some(texts) = array.as_string_opt::<i32>() else { return Ok(cast(&array, target)?) };
    let converted = lossless_or_null(texts, target)?;
    if converted.logical_null_count() > texts.null_count()
        && let Some(nulls) = converted.logical_nulls()
        && let Some(row) = (0..texts.len()).find(|row| nulls.is_null(*row) && texts.is_valid(*row))
    {
        return Err(misfit(texts.value(row), target).at(row));
    }
    Ok(converted)
}

fn lossless_or_null(texts: &StringArray, target: &DataType) -> Result<ArrayRef, Fault> {
    let only = |fits: &dyn Fn(&str) -> bool| -> StringArray {
        texts.iter().map(|text| text.filter(|text| fits(text))).collect()
    };
    // A whole number is a count of the type's unit, as it is in Arrow.
    let counts = |unit: &TimeUnit, nanos: &dyn Fn(&str) -> Option<i128>| -> Int64Array {
        let tick = 10_i128.pow(9 - decimals_of(unit));
        let count = |text: &str| {
            let exact = || nanos(text).filter(|nanos| nanos % tick == 0);
            text.parse().ok().or_else(|| i64::try_from(exact()? / tick).ok())
        };
        texts.iter().map(|text| count(text?)).collect()
    };
    Ok(match target {
        DataType::Null => Arc::new(NullArray::new(texts.len())),
        DataType::Dictionary(_, values) => {
            cast(&convert(Arc::new(texts.clone()), values)?, target)?
        }
        DataType::Boolean => {
            let known = |text: &str| ["true", "false"].iter().any(|w| w.eq_ignore_ascii_case(text));
            cast(&only(&|text| known(text) || matches!(text, "0" | "1")), target)?
        }
        _ if target.is_integer() => match cast(texts, target)? {
            plain if plain.null_count() == texts.null_count() => plain,
            // pandas writes 1.0 for 1 in a column that has nulls.
            _ => cast(&lossless_or_null(texts, &DataType::Decimal128(38, 0))?, target)?,
        },
        _ if target.is_floating() => {
            let floats = cast(texts, target)?;
            let wide = cast(&floats, &DataType::Float64)?;
            let wide = wide.as_primitive::<Float64Type>().values();
            let overflows = |row: &usize| {
                wide[*row].is_infinite() && texts.value(*row).bytes().any(|b| b.is_ascii_digit())
            };
            match (0..texts.len()).find(overflows) {
                Some(row) => return Err(misfit(texts.value(row), target).at(row)),
                None => floats,
            }
        }
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => {
            cast(&only(&|text| scale_needed(text) <= i64::from(*scale)), target)?
        }
        DataType::Timestamp(unit, zone) => {
            let zone: Tz = zone.as_deref().unwrap_or("+00:00").parse()?;
            let nanos = |text: &str| {
                let time = string_to_datetime(&zone, text).ok()?;
                let whole = i128::from(time.timestamp()) * 1_000_000_000;
                Some(whole + i128::from(time.timestamp_subsec_nanos()))
            };
            cast(&counts(unit, &nanos), target)?
        }
        DataType::Duration(unit) => {
            let nanos = |text: &str| Some(text.parse::<jiff::SignedDuration>().ok()?.as_nanos());
            cast(&counts(unit, &nanos), target)?
        }
        DataType::Time32(unit) | DataType::Time64(unit) => {
            let fraction = |text: &str| text.find('.').map_or(0, |dot| scale_needed(&text[dot..]));
            cast(&only(&|text| fraction(text) <= decimals_of(unit).into()), target)?
        }
        DataType::Date32 | DataType::Date64 => {
            let midnight = |clock: &str| !clock.bytes().any(|byte| matches!(byte, b'1'..=b'9'));
            cast(
                &only(&|text| text.split_once(['T', 't', ' ']).is_none_or(|p| midnight(p.1))),
                target,
            )?
        }
        _ if target.is_binary() => {
            let bytes = texts.iter().map(|text| BASE64_STANDARD.decode(text?).ok());
            cast(&bytes.collect::<BinaryArray>(), target)?
        }
        _ if target.is_string() => cast(texts, target)?,
        _ => return Err(Fault::new(format!("JSON cannot be read as {target}"))),
    })
}

fn decimals_of(unit: &TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// The decimal places that a number needs: 2 for `1.250`, and -2 for `300`.
fn scale_needed(number: &str) -> i64 {
    let (mantissa, exponent) = number.trim().split_once(['e', 'E']).unwrap_or((number.trim(), "0"));
    let Some(last) = mantissa.rfind(|c| matches!(c, '1'..='9')) else { return i64::MIN };
    let (last, point) = (last as i64, mantissa.find('.').unwrap_or(mantissa.len()) as i64);
    let places = if last > point { last - point } else { last + 1 - point };
    exponent.parse().map_or(i64::MAX, |exponent| places.saturating_sub(exponent))
}
