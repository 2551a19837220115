//! A pull parser for JSON that hands out numbers as text, so that none is rounded before its
//! column's type is known, and copies a string straight into its column.
//!
//! Beyond the standard it takes `NaN`, `Infinity` and `-Infinity`, which Python's `json` writes.

use crate::error::Fault;

pub(crate) type Scan<T> = Result<T, Fault>;

#[derive(Clone, Copy)]
pub(crate) struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// The containers that are open.
    depth: usize,
    max_depth: usize,
}

pub(crate) enum Number<'a> {
    /// An integer of at most 18 digits.
    Small(i64),
    /// A longer integer.
    Large(&'a str),
    /// A number with a fraction or an exponent.
    Real(&'a str),
    NotFinite(f64),
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, max_depth: usize) -> Self {
        Self { text, at: 0, depth: 0, max_depth }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// The byte at the position, or 0 at the end.
    #[inline]
    fn byte(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    /// Passes white space, and shows the first byte of the next token.
    #[inline]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.byte() {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return byte,
            }
        }
    }

    /// Passes exactly these bytes, if they come next.
    #[inline]
    pub fn take(&mut self, token: &[u8]) -> bool {
        let found = self.rest().starts_with(token);
        if found {
            self.at += token.len();
        }
        found
    }

    #[cold]
    fn expected(&self, what: &str) -> Fault {
        Fault::new(match self.rest() {
            [] => format!("the JSON ends where {what} should be"),
            _ => format!("the JSON is not valid: byte {} should be {what}", self.at + 1),
        })
    }

    #[inline]
    pub fn literal(&mut self, word: &str) -> Scan<()> {
        if self.take(word.as_bytes()) { Ok(()) } else { Err(self.expected("a value")) }
    }

    pub fn end(&mut self) -> Scan<()> {
        self.peek();
        if self.rest().is_empty() { Ok(()) } else { Err(self.expected("the end")) }
    }

    /// Passes the bracket that [`peek`](Self::peek) showed. True if the container holds anything.
    #[inline]
    pub fn open(&mut self, closer: u8) -> Scan<bool> {
        if self.depth >= self.max_depth {
            return Err(too_deep(self.max_depth));
        }
        self.at += 1;
        if self.peek() == closer {
            self.at += 1;
            return Ok(false);
        }
        self.depth += 1;
        Ok(true)
    }

    /// Passes what follows an item of a container. True if another item follows.
    #[inline]
    pub fn more(&mut self, closer: u8) -> Scan<bool> {
        let next = self.peek();
        if next == closer {
            self.depth -= 1;
        } else if next != b',' {
            return Err(self.expected(if closer == b']' { "`,` or `]`" } else { "`,` or `}`" }));
        }
        self.at += 1;
        Ok(next == b',')
    }

    /// Appends a member's name to `out`, and passes its colon.
    pub fn name(&mut self, out: &mut Vec<u8>) -> Scan<()> {
        self.name_with(|piece| out.extend_from_slice(piece)).map(drop)
    }

    /// Passes a member's name and its colon, and gives the name's JSON text.
    pub fn raw_name(&mut self) -> Scan<&'a str> {
        self.name_with(|_| {})
    }

    fn name_with(&mut self, each: impl FnMut(&[u8])) -> Scan<&'a str> {
        if self.peek() != b'"' {
            return Err(self.expected("a name in double quotes"));
        }
        let start = self.at;
        self.pieces(each)?;
        let name = &self.text[start..self.at];
        self.peek();
        if self.take(b":") { Ok(name) } else { Err(self.expected("`:`")) }
    }

    /// Appends the string whose quote [`peek`](Self::peek) showed to `out`.
    #[inline]
    pub fn string(&mut self, out: &mut Vec<u8>) -> Scan<()> {
        self.pieces(|piece| out.extend_from_slice(piece))
    }

    #[inline]
    fn pieces(&mut self, mut each: impl FnMut(&[u8])) -> Scan<()> {
        self.at += 1;
        loop {
            let plain = &self.rest()[..plain_length(self.rest())];
            each(plain);
            self.at += plain.len();
            match self.byte() {
                b'"' => {
                    self.at += 1;
                    return Ok(());
                }
                b'\\' => each(self.escape()?.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => return Err(self.expected("a closing quote")),
            }
        }
    }

    fn escape(&mut self) -> Scan<char> {
        let character = match self.rest().get(1) {
            Some(same @ (b'"' | b'\\' | b'/')) => char::from(*same),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => {
                let start = *self;
                let first = char::decode_utf16(std::iter::from_fn(|| self.code_unit())).next();
                return first.and_then(Result::ok).ok_or_else(|| start.expected("a valid escape"));
            }
        };
        self.at += 2;
        Ok(character)
    }

    fn code_unit(&mut self) -> Option<u16> {
        let digits: &[u8; 4] = self.rest().strip_prefix(b"\\u")?.first_chunk()?;
        let add = |sum, digit: &u8| Some(sum << 4 | char::from(*digit).to_digit(16)? as u16);
        let unit = digits.iter().try_fold(0_u16, add)?;
        self.at += 6;
        Some(unit)
    }

    #[inline]
    pub fn number(&mut self) -> Scan<Number<'a>> {
        let start = self.at;
        let negative = self.take(b"-");
        let first = self.at;
        let mut size = 0_i64;
        if !self.take(b"0") {
            while let digit @ b'0'..=b'9' = self.byte() {
                size = size.wrapping_mul(10).wrapping_add(i64::from(digit - b'0'));
                self.at += 1;
            }
        }
        let whole = self.at;
        if whole == first {
            return self.not_finite(negative);
        }
        if self.take(b".") {
            self.digits()?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.digits()?;
        }
        Ok(if self.at != whole {
            Number::Real(&self.text[start..self.at])
        } else if whole - first > 18 {
            Number::Large(&self.text[start..self.at])
        } else {
            Number::Small(if negative { -size } else { size })
        })
    }

    #[inline]
    fn digits(&mut self) -> Scan<()> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count > 0 { Ok(()) } else { Err(self.expected("a digit")) }
    }

    #[cold]
    fn not_finite(&mut self, negative: bool) -> Scan<Number<'a>> {
        if !negative && self.take(b"NaN") {
            return Ok(Number::NotFinite(f64::NAN));
        }
        self.literal("Infinity")?;
        Ok(Number::NotFinite(if negative { f64::NEG_INFINITY } else { f64::INFINITY }))
    }

    /// Checks and passes any value, and gives its text. It does not recurse, so no limit of depth
    /// can overflow the stack. `scratch` is left empty.
    pub fn value(&mut self, scratch: &mut Vec<u8>) -> Scan<&'a str> {
        self.peek();
        let start = self.at;
        // The closing bracket of each open container.
        scratch.clear();
        loop {
            let mut entered = false;
            match self.peek() {
                bracket @ (b'[' | b'{') => {
                    let closer = if bracket == b'[' { b']' } else { b'}' };
                    entered = self.open(closer)?;
                    scratch.extend(entered.then_some(closer));
                }
                b'"' => self.pieces(|_| {})?,
                b't' => self.literal("true")?,
                b'f' => self.literal("false")?,
                b'n' => self.literal("null")?,
                _ => _ = self.number()?,
            }
            while !entered && let Some(&closer) = scratch.last() {
                entered = self.more(closer)?;
                scratch.truncate(scratch.len() - usize::from(!entered));
            }
            match scratch.last() {
                None => return Ok(&self.text[start..self.at]),
                Some(b'}') => _ = self.raw_name()?,
                Some(_) => {}
            }
        }
    }
}

#[cold]
fn too_deep(limit: usize) -> Fault {
    Fault::new(format!("the JSON is nested deeper than the limit of {limit} levels"))
        .remedy("Raise it (--max-depth, max_depth)")
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // Sets the top bit of the first byte below `limit`. Bits above that one may be false.
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES * 0x80);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let special = below(word, 0x20)
            | below(word ^ (ONES * u64::from(b'"')), 1)
            | below(word ^ (ONES * u64::from(b'\\')), 1);
        if special != 0 {
            return index * 8 + special.trailing_zeros() as usize / 8;
        }
    }
    let plain = |byte: &&u8| !matches!(**byte, ..0x20 | b'"' | b'\\');
    words.len() * 8 + tail.iter().take_while(plain).count()
}
