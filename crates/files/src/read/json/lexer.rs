//! Steps through JSON text. Like Spark, it also takes single quotes, `NaN` and `Infinity`.

use std::borrow::Cow;

use wide::u8x16;

pub(super) const MAX_DEPTH: usize = 100;

/// Why the text at the lexer's position cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The text ends inside the record.
    Cut,
    Expected(&'static str),
    TooDeep,
    TooManyFields,
}

pub(super) type Step<T = ()> = Result<T, Stop>;

pub(super) struct Lexer<'a> {
    pub text: &'a str,
    pub at: usize,
    /// Whether a line break ends the record.
    pub one_line: bool,
    depth: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, at: usize, one_line: bool) -> Self {
        Self { text, at, one_line, depth: 0 }
    }

    /// Skips white space and returns the next byte without taking it.
    #[inline(always)]
    pub fn peek(&mut self) -> Step<u8> {
        loop {
            match *self.text.as_bytes().get(self.at).ok_or(Stop::Cut)? {
                byte @ b'!'.. => return Ok(byte),
                b'\n' if self.one_line => return Ok(b'\n'),
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    /// Calls `item` at each item of the array or object that the lexer is at.
    #[inline(always)]
    pub fn items(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Step) -> Step {
        (self.at, self.depth) = (self.at + 1, self.depth + 1);
        if self.depth > MAX_DEPTH {
            return Err(Stop::TooDeep);
        }
        if self.peek()? != close {
            loop {
                item(self)?;
                match self.peek()? {
                    b',' => self.at += 1,
                    byte if byte == close => break,
                    _ => {
                        return Err(Stop::Expected(if close == b'}' {
                            "a comma or }"
                        } else {
                            "a comma or ]"
                        }));
                    }
                }
            }
        }
        (self.at, self.depth) = (self.at + 1, self.depth - 1);
        Ok(())
    }

    /// Takes a key and its colon.
    #[inline(always)]
    pub fn key(&mut self) -> Step<Cow<'a, str>> {
        if !matches!(self.peek()?, b'"' | b'\'') {
            return Err(Stop::Expected("a quoted key"));
        }
        let key = self.string()?;
        if self.peek()? != b':' {
            return Err(Stop::Expected("a colon"));
        }
        self.at += 1;
        Ok(key)
    }

    /// Takes the string that the lexer is at.
    #[inline(always)]
    pub fn string(&mut self) -> Step<Cow<'a, str>> {
        let (quote, start) = (self.text.as_bytes()[self.at], self.at + 1);
        self.at = start;
        if self.skip_plain(quote)? != quote {
            return self.escaped_string(quote, start).map(Cow::Owned);
        }
        self.at += 1;
        Ok(Cow::Borrowed(&self.text[start..self.at - 1]))
    }

    /// Moves to the next quote, backslash or control character, and returns it.
    #[inline(always)]
    fn skip_plain(&mut self, quote: u8) -> Step<u8> {
        let bytes = self.text.as_bytes();
        while let Some(lanes) = bytes[self.at..].first_chunk() {
            let lanes = u8x16::from_array(*lanes);
            let is_control = lanes.min(u8x16::splat(0x1F)).simd_eq(lanes);
            let mask = (lanes.simd_eq(u8x16::splat(quote)) | lanes.simd_eq(u8x16::splat(b'\\')) | is_control)
                .to_bitmask();
            if mask != 0 {
                self.at += mask.trailing_zeros() as usize;
                return Ok(bytes[self.at]);
            }
            self.at += 16;
        }
        self.at += bytes[self.at..]
            .iter()
            .take_while(|byte| **byte != quote && **byte != b'\\' && **byte >= b' ')
            .count();
        bytes.get(self.at).copied().ok_or(Stop::Cut)
    }

    fn escaped_string(&mut self, quote: u8, mut start: usize) -> Step<String> {
        let mut value = String::new();
        loop {
            let byte = self.skip_plain(quote)?;
            value.push_str(&self.text[start..self.at]);
            if byte == b'\\' {
                value.push(self.escape()?);
            } else if byte == quote {
                self.at += 1;
                return Ok(value);
            } else {
                return Err(Stop::Expected("a closing quote"));
            }
            start = self.at;
        }
    }

    fn escape(&mut self) -> Step<char> {
        let letter = match *self.text.as_bytes().get(self.at + 1).ok_or(Stop::Cut)? {
            b'u' => return self.code_point(),
            byte @ (b'"' | b'\'' | b'\\' | b'/') => byte.into(),
            b'n' => '\n',
            b't' => '\t',
            b'r' => '\r',
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            _ => return Err(Stop::Expected("a valid escape")),
        };
        self.at += 2;
        Ok(letter)
    }

    /// Half a surrogate pair becomes `?`, as in Spark.
    fn code_point(&mut self) -> Step<char> {
        let first = self.code_unit()?;
        let before = self.at;
        if (0xD800..0xDC00).contains(&first) && self.text[before..].starts_with("\\u") {
            match char::decode_utf16([first, self.code_unit()?]).next() {
                Some(Ok(letter)) => return Ok(letter),
                _ => self.at = before,
            }
        }
        Ok(char::from_u32(first.into()).unwrap_or('?'))
    }

    fn code_unit(&mut self) -> Step<u16> {
        let mut unit = 0;
        for place in self.at + 2..self.at + 6 {
            let digit = char::from(*self.text.as_bytes().get(place).ok_or(Stop::Cut)?).to_digit(16);
            unit = unit * 16 + digit.ok_or(Stop::Expected("four hexadecimal digits"))? as u16;
        }
        self.at += 6;
        Ok(unit)
    }

    /// Takes a number, `true`, `false` or `null`.
    #[inline(always)]
    pub fn word(&mut self) -> Step<(Word, &'a str)> {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let digits =
            |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let first_digit = start + usize::from(bytes[start] == b'-');
        let (mut end, mut word) = (digits(first_digit), Word::Whole);
        if end == first_digit {
            return self.named_word();
        }
        let mut sound = bytes[first_digit] != b'0' || end == first_digit + 1;
        if bytes.get(end) == Some(&b'.') {
            let from = end + 1;
            (end, word) = (digits(from), Word::Fractional);
            sound &= end > from;
        }
        if matches!(bytes.get(end), Some(b'e' | b'E')) {
            let from = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
            (end, word) = (digits(from), Word::Fractional);
            sound &= end > from;
        }
        if !sound {
            return Err(if end == bytes.len() { Stop::Cut } else { Stop::Expected("a valid number") });
        }
        self.at = end;
        Ok((word, &self.text[start..end]))
    }

    fn named_word(&mut self) -> Step<(Word, &'a str)> {
        const NAMED: [(&str, Word); 7] = [
            ("null", Word::Null),
            ("true", Word::Boolean),
            ("false", Word::Boolean),
            ("NaN", Word::Fractional),
            ("Infinity", Word::Fractional),
            ("-Infinity", Word::Fractional),
            ("+Infinity", Word::Fractional),
        ];
        let rest = &self.text[self.at..];
        match NAMED.iter().find(|(name, _)| rest.starts_with(name)) {
            Some(&(name, word)) => {
                self.at += name.len();
                Ok((word, name))
            }
            None if NAMED.iter().any(|(name, _)| name.starts_with(rest)) => Err(Stop::Cut),
            None => Err(Stop::Expected("a value")),
        }
    }

    /// Takes any value, and returns its text.
    pub fn skip(&mut self) -> Step<&'a str> {
        let (first, start) = (self.peek()?, self.at);
        match first {
            b'"' | b'\'' => drop(self.string()?),
            b'{' => self.items(b'}', |lexer| lexer.key().and_then(|_| lexer.skip()).map(drop))?,
            b'[' => self.items(b']', |lexer| lexer.skip().map(drop))?,
            _ => drop(self.word()?),
        }
        Ok(&self.text[start..self.at])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word {
    Null,
    Boolean,
    Whole,
    Fractional,
}
