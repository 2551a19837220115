//! Python values as JSON. The common types are written here, and `ackline._json` turns the rarer
//! ones into those.

use std::io::Write;

use pyo3::{
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{
        PyBool, PyDate, PyDateTime, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType,
    },
};

use crate::error::{self, named, usage, wrong_type};

/// Writing recurses, so the stack bounds what an option can allow.
const DEEPEST: usize = 1000;

#[derive(Clone, Copy)]
pub struct Limits {
    depth: usize,
    bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { depth: 128, bytes: 64 << 20 }
    }
}

impl Limits {
    pub fn new(depth: Option<usize>, bytes: usize) -> PyResult<Self> {
        match depth.unwrap_or(Self::default().depth) {
            depth @ 1..=DEEPEST => Ok(Self { depth, bytes }),
            _ => Err(usage(format!("max_depth must be from 1 to {DEEPEST}"))),
        }
    }
}

/// Appends `value` to an empty `out`.
pub fn dump(value: &Bound<'_, PyAny>, limits: Limits, out: &mut Vec<u8>) -> PyResult<()> {
    let mut dumper = Dumper { out, limits, path: Vec::new() };
    dumper.value(value, 0).map_err(|error| {
        if dumper.path.is_empty() {
            return error;
        }
        let path: String =
            dumper.path.iter().rev().flat_map(|step| step.chars()).take(80).collect();
        error::within(value.py(), error, format_args!("field `{}`", path.trim_start_matches('.')))
    })
}

/// The text of a number, date, UUID or the like, for a place that holds only text. A missing value,
/// such as pandas' `NA`, has none.
pub fn scalar_text(what: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<String>> {
    let mut json = Vec::new();
    if !value.is_instance_of::<PyDict>() && !value.is_instance_of::<PyList>() {
        dump(value, Limits::default(), &mut json)
            .map_err(|e| error::within(value.py(), e, what))?;
    }
    match json.first() {
        None | Some(b'[' | b'{') => Err(wrong_type(what, "text or another single value", value)),
        Some(b'"' | b'n') => Ok(serde_json::from_slice(&json).unwrap_or_default()),
        Some(_) => Ok(Some(String::from_utf8_lossy(&json).into_owned())),
    }
}

struct Dumper<'a> {
    out: &'a mut Vec<u8>,
    limits: Limits,
    /// The way to a failure, innermost step first.
    path: Vec<String>,
}

impl Dumper<'_> {
    fn value(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
        if self.out.len() > self.limits.bytes {
            let limit = self.limits.bytes;
            let text = format!("the JSON is over the message limit of {limit} bytes (max_message)");
            return Err(named("TooLargeError", text));
        }
        if let Ok(text) = value.cast_exact::<PyString>() {
            self.string(text)
        } else if value.is_exact_instance_of::<PyInt>() {
            self.integer(value)
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            self.float(number.value())
        } else if value.is_none() {
            self.raw("null")
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.raw(if flag.is_true() { "true" } else { "false" })
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.object(dict, self.deeper(depth)?)
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.array(list.iter(), self.deeper(depth)?)
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.array(tuple.iter(), self.deeper(depth)?)
        } else {
            self.other(value, depth)
        }
    }

    fn other(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
        static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static UUID: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static SIMPLIFY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = value.py();
        if let Ok(text) = value.cast::<PyString>() {
            self.string(text)
        } else if let Ok(number) = value.cast::<PyFloat>() {
            self.float(number.value())
        } else if value.is_exact_instance_of::<PyDateTime>()
            || value.is_exact_instance_of::<PyDate>()
        {
            self.string(value.call_method0(intern!(py, "isoformat"))?.cast()?)
        } else if value.is_instance(DECIMAL.import(py, "decimal", "Decimal")?)? {
            let text = value.str()?;
            match text.to_str()? {
                text if text.contains(['N', 'I']) => Err(not_finite(text)),
                text => self.raw(text),
            }
        } else if value.is_instance(UUID.import(py, "uuid", "UUID")?)? {
            self.string(&value.str()?)
        } else if let Some(number) = index(value) {
            self.integer(&number)
        } else {
            // What it gives is of a type above, so this recurses once.
            self.value(&SIMPLIFY.import(py, "ackline._json", "simplify")?.call1((value,))?, depth)
        }
    }

    fn deeper(&self, depth: usize) -> PyResult<usize> {
        let limit = self.limits.depth;
        if depth < limit {
            return Ok(depth + 1);
        }
        let text = format!("the value holds itself, or has more than {limit} levels (max_depth)");
        Err(named("DataError", text))
    }

    #[inline]
    fn raw(&mut self, text: &str) -> PyResult<()> {
        self.out.extend_from_slice(text.as_bytes());
        Ok(())
    }

    #[inline]
    fn write(&mut self, value: &(impl serde::Serialize + ?Sized)) -> PyResult<()> {
        serde_json::to_writer(&mut *self.out, value).map_err(|e| named("DataError", e.to_string()))
    }

    #[inline]
    fn string(&mut self, text: &Bound<'_, PyString>) -> PyResult<()> {
        self.write(error::utf8(text)?)
    }

    fn integer(&mut self, number: &Bound<'_, PyAny>) -> PyResult<()> {
        if let Ok(number) = number.extract::<i64>() {
            return self.write(&number);
        }
        let digits = number.str().map_err(|refusal| named("DataError", refusal.to_string()))?;
        Ok(write!(self.out, "{digits}")?)
    }

    fn float(&mut self, number: f64) -> PyResult<()> {
        if number.is_finite() { self.write(&number) } else { Err(not_finite(number)) }
    }

    fn array<'py>(
        &mut self,
        items: impl Iterator<Item = Bound<'py, PyAny>>,
        depth: usize,
    ) -> PyResult<()> {
        self.out.push(b'[');
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            self.value(&item, depth).inspect_err(|_| self.path.push(format!("[{index}]")))?;
        }
        self.raw("]")
    }

    fn object(&mut self, dict: &Bound<'_, PyDict>, depth: usize) -> PyResult<()> {
        self.out.push(b'{');
        let size = dict.len();
        for (index, (name, value)) in dict.iter().enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            match name.cast::<PyString>() {
                Ok(name) => self.string(name)?,
                Err(_) => self.other_name(dict, &name)?,
            }
            self.out.push(b':');
            self.value(&value, depth).inspect_err(|_| self.path.push(format!(".{name}")))?;
            if dict.len() != size {
                return Err(named("DataError", "the dict changed while it was being written"));
            }
        }
        self.raw("}")
    }

    fn other_name(&mut self, dict: &Bound<'_, PyDict>, name: &Bound<'_, PyAny>) -> PyResult<()> {
        let text = scalar_text("a field's name", name)?.unwrap_or_else(|| "null".to_owned());
        if dict.contains(&text)? {
            return Err(named("DataError", format!("two fields would be called `{text}` in JSON")));
        }
        self.write(&text)
    }
}

/// The integer of a subclass of `int`, or of a NumPy integer.
fn index<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    let py = value.py();
    // An array has the method too, and older NumPy lets one of a single item pass as a number.
    let scalar = !value.hasattr(intern!(py, "__len__")).ok()?;
    let method = value.getattr_opt(intern!(py, "__index__")).ok()?.filter(|_| scalar)?;
    method.call0().ok().filter(|number| number.is_exact_instance_of::<PyInt>())
}

#[cold]
fn not_finite(number: impl std::fmt::Display) -> PyErr {
    named("DataError", format!("JSON cannot hold {number}. Give None or a string in its place."))
}
