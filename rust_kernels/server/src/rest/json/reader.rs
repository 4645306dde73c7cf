//! A pull parser over one JSON text.
//!
//! `serde_json` refuses `NaN` and `Infinity`, which tritonclient and Python's `json` both send. It
//! also rounds a number before its reader can say whether that is a float32 or an integer.

use crate::refusal::Refusal;
use calm_core::errors::quoted;
use std::borrow::Cow;
use std::ops::Range;

/// The deepest that lists and objects may nest. It bounds the parser's stack.
pub const MAX_DEPTH: usize = 64;

/// One value. A list or an object has been skipped.
#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    Null,
    Bool(bool),
    /// A number as it is spelled, which `str::parse::<f64>` reads.
    Number(&'a str),
    Text(Cow<'a, str>),
    List,
    Object,
}

impl Token<'_> {
    /// The value as an error names it.
    pub fn described(&self) -> String {
        match self {
            Token::Null => "null".into(),
            Token::Bool(value) => value.to_string(),
            Token::Number(spelled) if spelled.len() <= 40 => (*spelled).into(),
            Token::Number(spelled) => quoted(spelled),
            Token::Text(text) => quoted(text),
            Token::List => "a list".into(),
            Token::Object => "an object".into(),
        }
    }

    pub fn unexpected(&self, what: &str, wanted: &str) -> Refusal {
        Refusal::invalid(format!("{what} must be {wanted}, but is {}", self.described()))
    }
}

/// A request's body as text.
pub fn text_of(body: &[u8]) -> Result<&str, Refusal> {
    str::from_utf8(body).map_err(|error| {
        Refusal::invalid(format!("the body is not UTF-8 text, at byte {}", error.valid_up_to()))
    })
}

pub struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
    /// Starts after the byte-order mark, which Windows programs put before a file's text.
    pub fn new(text: &'a str) -> Self {
        Self { text, at: if text.starts_with('\u{feff}') { 3 } else { 0 }, depth: 0 }
    }

    /// The next byte that is not white space. It is not consumed.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\n' | b'\r' | b'\t') = self.byte() {
            self.at += 1;
        }
        self.byte()
    }

    /// Checks that nothing but white space is left.
    pub fn end(&mut self) -> Result<(), Refusal> {
        self.peek().map_or(Ok(()), |_| Err(self.expected("its end")))
    }

    /// Runs `read`, and also gives the place of the text that it consumed.
    pub fn spanned<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<(T, Range<usize>), Refusal> {
        let start = self.at;
        Ok((read(self)?, start..self.at))
    }

    #[inline(always)]
    pub fn token(&mut self) -> Result<Token<'a>, Refusal> {
        match self.peek() {
            Some(b'0'..=b'9' | b'-') => self.number(),
            Some(b'"') => self.string().map(Token::Text),
            Some(b'[' | b'{') => self.skip_nested(),
            _ => self.word(),
        }
    }

    pub fn skip(&mut self) -> Result<(), Refusal> {
        self.token().map(drop)
    }

    /// The text that `what` must be.
    pub fn text(&mut self, what: &str) -> Result<Cow<'a, str>, Refusal> {
        match self.token()? {
            Token::Text(text) => Ok(text),
            other => Err(other.unexpected(what, "text")),
        }
    }

    /// Consumes a null if one is next. An optional field that holds one counts as absent.
    pub fn skips_null(&mut self) -> bool {
        self.peek() == Some(b'n') && self.takes("null")
    }

    /// Calls `element` with each index of the list `what`, and gives their count. Each call must
    /// consume one value.
    #[inline(always)]
    pub fn list(
        &mut self,
        what: &str,
        mut element: impl FnMut(&mut Self, usize) -> Result<(), Refusal>,
    ) -> Result<usize, Refusal> {
        let mut count = 0;
        let mut more = self.open(b'[', b']', what)?;
        while more {
            element(self, count)?;
            count += 1;
            more = self.continues(b']')?;
        }
        Ok(count)
    }

    /// Calls `field` with each key of the object `what`. Each call must consume one value.
    #[inline(always)]
    pub fn object(
        &mut self,
        what: &str,
        mut field: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut more = self.open(b'{', b'}', what)?;
        while more {
            if self.peek() != Some(b'"') {
                return Err(self.expected("a name in double quotes"));
            }
            let key = self.string()?;
            if self.peek() != Some(b':') {
                return Err(self.expected("a colon"));
            }
            self.at += 1;
            field(self, key)?;
            more = self.continues(b'}')?;
        }
        Ok(())
    }

    /// As `object`, for one whose `known` fields may each come once. Nulls are passed over.
    pub fn fields(
        &mut self,
        what: &str,
        known: &[&str],
        mut field: impl FnMut(&mut Self, &str) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut seen = 0_u32;
        self.object(what, |reader, key| {
            if let Some(place) = known.iter().position(|name| *name == key) {
                if seen >> place & 1 == 1 {
                    return Err(Refusal::invalid(format!("{what} has {} twice", quoted(&key))));
                }
                seen |= 1 << place;
            }
            if reader.skips_null() { Ok(()) } else { field(reader, &key) }
        })
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn takes(&mut self, word: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    /// Enters a list or an object, and says whether it holds anything.
    fn open(&mut self, opening: u8, closing: u8, what: &str) -> Result<bool, Refusal> {
        if self.peek() != Some(opening) {
            let wanted = if opening == b'[' { "a list" } else { "an object" };
            return Err(self.token()?.unexpected(what, wanted));
        }
        if self.depth == MAX_DEPTH {
            let problem = format!("the body nests more than {MAX_DEPTH} lists and objects");
            return Err(Refusal::invalid(problem));
        }
        self.at += 1;
        let is_empty = self.peek() == Some(closing);
        self.at += usize::from(is_empty);
        self.depth += usize::from(!is_empty);
        Ok(!is_empty)
    }

    #[inline(always)]
    fn continues(&mut self, closing: u8) -> Result<bool, Refusal> {
        match self.peek() {
            Some(b',') => {
                self.at += 1;
                Ok(true)
            }
            Some(byte) if byte == closing => {
                self.at += 1;
                self.depth -= 1;
                Ok(false)
            }
            _ => Err(self.expected(if closing == b']' { "a comma or ]" } else { "a comma or }" })),
        }
    }

    fn skip_nested(&mut self) -> Result<Token<'a>, Refusal> {
        if self.byte() == Some(b'[') {
            self.list("", |reader, _| reader.skip()).map(|_| Token::List)
        } else {
            self.object("", |reader, _| reader.skip()).map(|()| Token::Object)
        }
    }

    fn word(&mut self) -> Result<Token<'a>, Refusal> {
        let words = [
            ("null", Token::Null),
            ("true", Token::Bool(true)),
            ("false", Token::Bool(false)),
            ("NaN", Token::Number("NaN")),
            ("Infinity", Token::Number("Infinity")),
            ("-Infinity", Token::Number("-Infinity")),
        ];
        let found = words.into_iter().find(|(word, _)| self.takes(word));
        found.map(|(_, token)| token).ok_or_else(|| self.expected("a value"))
    }

    #[inline(always)]
    fn number(&mut self) -> Result<Token<'a>, Refusal> {
        let start = self.at;
        self.at += usize::from(self.byte() == Some(b'-'));
        match self.byte() {
            Some(b'0') => self.at += 1,
            Some(b'1'..=b'9') => self.digits()?,
            _ => {
                self.at = start;
                return self.word();
            }
        }
        if self.byte() == Some(b'.') {
            self.at += 1;
            self.digits()?;
        }
        if let Some(b'e' | b'E') = self.byte() {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), Some(b'+' | b'-')));
            self.digits()?;
        }
        Ok(Token::Number(&self.text[start..self.at]))
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), Refusal> {
        let rest = &self.text.as_bytes()[self.at..];
        let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.expected("a digit")) } else { Ok(()) }
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Cow<'a, str>, Refusal> {
        let start = self.at + 1;
        let rest = &self.text.as_bytes()[start..];
        match rest.iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ') {
            Some(length) if rest[length] == b'"' => {
                self.at = start + length + 1;
                Ok(Cow::Borrowed(&self.text[start..start + length]))
            }
            _ => self.escaped_string().map(Cow::Owned),
        }
    }

    #[cold]
    fn escaped_string(&mut self) -> Result<String, Refusal> {
        let mut strings = serde_json::Deserializer::from_str(&self.text[self.at..]).into_iter();
        let Some(Ok(text)) = strings.next() else {
            return Err(self.expected("closed text, with valid escapes and no control character,"));
        };
        self.at += strings.byte_offset();
        Ok(text)
    }

    #[cold]
    fn expected(&self, wanted: &str) -> Refusal {
        let found: String = self.text[self.at..].chars().take(20).collect();
        let found =
            if found.is_empty() { "ends".into() } else { format!("has {}", quoted(&found)) };
        let at = self.at;
        Refusal::invalid(format!(
            "the body is not JSON: it needs {wanted} at byte {at}, but {found}"
        ))
    }
}
