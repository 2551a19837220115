//! JSON as Python values, with the same result as `json.loads` and sooner.

use std::fmt;

use parking_lot::Mutex;
use pyo3::{
    prelude::*,
    types::{PyBool, PyDict, PyFloat, PyList, PyString},
};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// Field names by a hash of their text. Messages repeat them, and a reused `str` is neither
/// decoded nor hashed again.
type Names = [Option<Py<PyString>>; 256];
static NAMES: Mutex<Names> = Mutex::new([const { None }; 256]);

/// `None` for all that `json.loads` should judge: an error, or a rare form such as a huge integer.
pub fn load<'py>(py: Python<'py>, json: &[u8]) -> Option<Bound<'py, PyAny>> {
    // The collector may run Python code in here, so the lock is never waited for.
    let mut names = NAMES.try_lock()?;
    let mut parser = serde_json::Deserializer::from_str(std::str::from_utf8(json).ok()?);
    let value = Value { py, names: &mut names }.deserialize(&mut parser).ok()?;
    parser.end().ok().map(|()| value)
}

fn give_up<E: de::Error>(_: impl Sized) -> E {
    E::custom("")
}

struct Value<'a, 'py> {
    py: Python<'py>,
    names: &'a mut Names,
}

impl<'de, 'py> DeserializeSeed<'de> for Value<'_, 'py> {
    type Value = Bound<'py, PyAny>;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de, 'py> Visitor<'de> for Value<'_, 'py> {
    type Value = Bound<'py, PyAny>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(self.py.None().into_bound(self.py))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(PyBool::new(self.py, flag).to_owned().into_any())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        number.into_pyobject(self.py).map(Bound::into_any).map_err(give_up)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        number.into_pyobject(self.py).map(Bound::into_any).map_err(give_up)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
        // The parser makes floats of `-0` and of integers that pass 64 bits.
        if number.abs() >= i64::MAX as f64 || (number == 0.0 && number.is_sign_negative()) {
            return Err(give_up(()));
        }
        Ok(PyFloat::new(self.py, number).into_any())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(PyString::new(self.py, text).into_any())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let (py, list) = (self.py, PyList::empty(self.py));
        while let Some(item) = items.next_element_seed(Value { py, names: self.names })? {
            list.append(item).map_err(give_up)?;
        }
        Ok(list.into_any())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let (py, dict) = (self.py, PyDict::new(self.py));
        while let Some(name) = fields.next_key_seed(Name { py, names: self.names })? {
            let value = fields.next_value_seed(Value { py, names: self.names })?;
            dict.set_item(name, value).map_err(give_up)?;
        }
        Ok(dict.into_any())
    }
}

struct Name<'a, 'py> {
    py: Python<'py>,
    names: &'a mut Names,
}

impl<'de, 'py> DeserializeSeed<'de> for Name<'_, 'py> {
    type Value = Bound<'py, PyString>;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<'py> Visitor<'_> for Name<'_, 'py> {
    type Value = Bound<'py, PyString>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        if text.len() > 64 {
            return Ok(PyString::new(self.py, text));
        }
        let hash = text.bytes().fold(0_u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte));
        let slot = &mut self.names[usize::from(hash)];
        match slot.as_ref().map(|known| known.bind(self.py)) {
            Some(known) if known.to_str().is_ok_and(|known| known == text) => Ok(known.clone()),
            _ => Ok(slot.insert(PyString::new(self.py, text).unbind()).bind(self.py).clone()),
        }
    }
}
