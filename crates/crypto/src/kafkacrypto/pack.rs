//! MessagePack, as KafkaCrypto's chains and files use it.

use rmpv::Value;

/// Values take many times their packed size. A chain of post-quantum signatures is about 100 kB.
const LONGEST: usize = 4 << 20;

pub fn pack(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, value).expect("a vector takes any write");
    bytes
}

pub fn unpack(mut bytes: &[u8]) -> Option<Value> {
    if bytes.len() > LONGEST {
        return None;
    }
    rmpv::decode::read_value_with_max_depth(&mut bytes, 32).ok().filter(|_| bytes.is_empty())
}

pub fn unpack_list(bytes: &[u8]) -> Option<Vec<Value>> {
    unpack(bytes)?.try_into().ok()
}

pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::Array(items.into_iter().collect())
}

pub fn bin(bytes: impl AsRef<[u8]>) -> Value {
    Value::Binary(bytes.as_ref().to_vec())
}

/// A byte string of this length, which may have been packed as text.
pub fn fixed<const N: usize>(value: &Value) -> Option<[u8; N]> {
    value.as_slice()?.try_into().ok()
}

pub fn text(value: &Value) -> Option<&str> {
    str::from_utf8(value.as_slice()?).ok()
}

/// A key of the classical kind: bare, or as `[1, key]`. Post-quantum kinds have other numbers.
pub fn classical<const N: usize>(value: &Value) -> Option<[u8; N]> {
    match value.as_array().map(Vec::as_slice) {
        Some([version, key]) if version.as_u64() == Some(1) => fixed(key),
        _ => fixed(value),
    }
}
