//! Frames and their fields. It does no I/O.
//!
//! A frame is the length of the rest (u32), an opcode, flags, a request id (u32) and a body, all
//! big-endian. No length or count in one is trusted with memory before its bytes have come.

use bytes::{Buf, BufMut, Bytes, BytesMut, TryGetError};

/// The server's own limit is 16 MiB, but it does not keep to it for a message that came in pieces.
pub const MAX_BODY_BYTES: usize = 64 << 20;

const HEAD_BYTES: usize = 6;

/// The flag on every piece of a body but the last.
const CONTINUED: u8 = 1;

/// What is wrong with a frame.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self("it ends inside a field")
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    pub opcode: u8,
    pub id: u32,
    pub body: Body,
}

/// Cuts frames from a stream of bytes, and joins those that came in pieces.
#[derive(Default)]
pub struct Decoder {
    pub input: BytesMut,
    /// The opcode, the id and the pieces so far.
    partial: Option<(u8, u32, BytesMut)>,
}

impl Decoder {
    /// The next frame, or `None` until more input has come.
    pub fn next(&mut self) -> Result<Option<Frame>, Malformed> {
        loop {
            let Ok(length) = (&self.input[..]).try_get_u32() else { return Ok(None) };
            let size = (length as usize)
                .checked_sub(HEAD_BYTES)
                .ok_or(Malformed("it is shorter than its own head"))?;
            if size > MAX_BODY_BYTES - self.partial.as_ref().map_or(0, |partial| partial.2.len()) {
                return Err(Malformed("it is over the limit of 64 MiB"));
            }
            if self.input.len() < 4 + HEAD_BYTES + size {
                return Ok(None);
            }
            self.input.advance(4);
            let (opcode, flags, id) =
                (self.input.get_u8(), self.input.get_u8(), self.input.get_u32());
            let mut body = self.input.split_to(size);
            if let Some((first_opcode, first_id, mut whole)) = self.partial.take() {
                if (first_opcode, first_id) != (opcode, id) {
                    return Err(Malformed("it interrupts another that is in pieces"));
                }
                whole.extend_from_slice(&body);
                body = whole;
            }
            if flags & CONTINUED == 0 {
                return Ok(Some(Frame { opcode, id, body: Body(body.freeze()) }));
            }
            self.partial = Some((opcode, id, body));
        }
    }
}

/// The fields that are still to be read. Later versions may add some at the end.
#[derive(Debug, PartialEq, Eq)]
pub struct Body(pub Bytes);

impl Body {
    pub fn u8(&mut self) -> Result<u8, Malformed> {
        Ok(self.0.try_get_u8()?)
    }

    pub fn u16(&mut self) -> Result<u16, Malformed> {
        Ok(self.0.try_get_u16()?)
    }

    pub fn u32(&mut self) -> Result<u32, Malformed> {
        Ok(self.0.try_get_u32()?)
    }

    pub fn u64(&mut self) -> Result<u64, Malformed> {
        Ok(self.0.try_get_u64()?)
    }

    fn take(&mut self, length: usize) -> Result<Bytes, Malformed> {
        match length <= self.0.len() {
            true => Ok(self.0.split_to(length)),
            false => Err(Malformed("a field is longer than the frame")),
        }
    }

    pub fn bytes(&mut self) -> Result<Bytes, Malformed> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    /// A string that is only passed on, and so is not checked.
    pub fn raw_text(&mut self) -> Result<Bytes, Malformed> {
        let length = self.u16()?;
        self.take(length.into())
    }

    pub fn text(&mut self) -> Result<String, Malformed> {
        let text = self.raw_text()?;
        str::from_utf8(&text).map(str::to_owned).map_err(|_| Malformed("a string is not UTF-8"))
    }

    pub fn map(&mut self) -> Result<Vec<(String, String)>, Malformed> {
        (0..self.u16()?).map(|_| Ok((self.text()?, self.text()?))).collect()
    }
}

/// A frame in the making.
pub struct Request(Vec<u8>);

impl Request {
    pub fn new(opcode: u8) -> Self {
        Self(vec![0, 0, 0, 0, opcode, 0, 0, 0, 0, 0])
    }

    pub fn opcode(&self) -> u8 {
        self.0[4]
    }

    pub fn put(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    /// A count of entries, or of bytes.
    pub fn count(&mut self, count: usize) -> &mut Self {
        self.put(u32::try_from(count).expect("a request is within its limit").to_be_bytes())
    }

    pub fn short_count(&mut self, count: usize) -> &mut Self {
        self.put(u16::try_from(count).expect("strings and maps have been checked").to_be_bytes())
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.short_count(text.as_ref().len()).put(text)
    }

    pub fn optional(&mut self, text: Option<&str>) -> &mut Self {
        self.put([u8::from(text.is_some())]);
        text.into_iter().fold(self, Self::text)
    }

    pub fn finish(mut self, id: u32) -> Vec<u8> {
        let length = u32::try_from(self.0.len() - 4).expect("a request is within its limit");
        (&mut self.0[..4]).put_u32(length);
        (&mut self.0[6..10]).put_u32(id);
        self.0
    }
}
