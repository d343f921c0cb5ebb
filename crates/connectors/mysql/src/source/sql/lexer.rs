//! Splits a logged statement into words and signs. The text of a string is never kept, since it may be a secret.

/// What the session that ran a statement took its quotes and comments to mean.
#[derive(Clone, Copy, Default)]
pub struct Dialect {
    pub has_ansi_quotes: bool,
    pub has_plain_backslash: bool,
    pub is_mariadb: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token {
    /// A keyword, a number or a bare name.
    Word(String),
    Quoted(String),
    Text,
    Sign(u8),
}

pub struct Lexer<'a> {
    pub rest: &'a [u8],
    pub dialect: Dialect,
}

impl Iterator for Lexer<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            match self.rest {
                [] => return None,
                // The server logs a versioned comment that it did not run as a plain one.
                [b'/', b'*', b'!', rest @ ..] => self.rest = after_version(rest),
                [b'/', b'*', b'M', b'!', rest @ ..] if self.dialect.is_mariadb => self.rest = after_version(rest),
                [b'/', b'*', rest @ ..] => self.rest = after(rest, b"*/"),
                [b'*', b'/', rest @ ..] if !rest.starts_with(b"*") => self.rest = rest,
                [b'#', ..] | [b'-', b'-', 0..=b' ', ..] => self.rest = after(self.rest, b"\n"),
                [b'\x0b', rest @ ..] => self.rest = rest,
                [b'`', ..] => return Some(self.quoted(true)),
                [b'"', ..] => return Some(self.quoted(self.dialect.has_ansi_quotes)),
                [b'\'', ..] => return Some(self.quoted(false)),
                [first, rest @ ..] if !is_letter(first) => {
                    self.rest = rest;
                    return Some(Token::Sign(*first));
                }
                _ => {
                    let word;
                    (word, self.rest) = self.rest.split_at(self.rest.iter().take_while(|byte| is_letter(byte)).count());
                    return Some(Token::Word(String::from_utf8_lossy(word).into()));
                }
            }
        }
    }
}

impl Lexer<'_> {
    fn quoted(&mut self, is_name: bool) -> Token {
        let (quote, mut name) = (self.rest[0], Vec::new());
        self.rest = &self.rest[1..];
        while let Some(&byte) = self.rest.split_off_first() {
            let is_escape = byte == b'\\' && !is_name && !self.dialect.has_plain_backslash;
            if is_escape || (byte == quote && self.rest.first() == Some(&quote)) {
                self.rest.split_off_first();
            } else if byte == quote {
                break;
            }
            name.extend(is_name.then_some(byte));
        }
        if is_name { Token::Quoted(String::from_utf8_lossy(&name).into()) } else { Token::Text }
    }
}

fn is_letter(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 128..)
}

fn after_version(rest: &[u8]) -> &[u8] {
    &rest[rest.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count()..]
}

fn after<'a>(text: &'a [u8], end: &[u8]) -> &'a [u8] {
    text.windows(end.len()).position(|window| window == end).map_or(&[], |at| &text[at + end.len()..])
}

impl Token {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }
}

/// Tokens that are being read from the front. Keywords are given with spaces between them.
#[derive(Clone, Copy)]
pub struct Tokens<'a>(pub &'a [Token]);

impl<'a> Tokens<'a> {
    /// Takes all these keywords in this order, or nothing.
    pub fn eat(&mut self, keywords: &str) -> bool {
        let count = keywords.split(' ').count();
        let is_next =
            self.0.len() >= count && self.0.iter().zip(keywords.split(' ')).all(|(token, word)| token.is(word));
        self.0 = &self.0[if is_next { count } else { 0 }..];
        is_next
    }

    /// Takes one of these keywords.
    pub fn eat_any(&mut self, keywords: &str) -> bool {
        keywords.split(' ').any(|keyword| self.eat(keyword))
    }

    pub fn eat_sign(&mut self, sign: u8) -> bool {
        self.0.first() == Some(&Token::Sign(sign)) && self.0.split_off_first().is_some()
    }

    pub fn name(&mut self) -> Option<String> {
        match self.0.split_off_first()? {
            Token::Word(name) | Token::Quoted(name) => Some(name.clone()),
            _ => None,
        }
    }

    /// What follows the first place where these keywords stand outside parentheses.
    pub fn after(self, keywords: &str) -> Option<Self> {
        self.outer().find_map(|at| {
            let mut rest = Self(&self.0[at..]);
            rest.eat(keywords).then_some(rest)
        })
    }

    /// Whether one of these keywords stands outside parentheses.
    pub fn has_any(self, keywords: &str) -> bool {
        keywords.split(' ').any(|keyword| self.after(keyword).is_some())
    }

    /// Takes a part in parentheses, and gives what is inside.
    pub fn group(&mut self) -> Option<Self> {
        (self.0.first() == Some(&Token::Sign(b'('))).then_some(())?;
        let end = self.outer().nth(1).unwrap_or(self.0.len());
        let inside = self.0.get(1..end - 1)?;
        self.0 = &self.0[end..];
        Some(Self(inside))
    }

    /// The parts between the commas that are outside parentheses.
    pub fn parts(self) -> Vec<Self> {
        let (ends, mut start) = (self.outer().filter(|at| self.0[*at] == Token::Sign(b',')), 0);
        ends.chain([self.0.len()]).map(|end| Self(&self.0[std::mem::replace(&mut start, end + 1)..end])).collect()
    }

    /// Where the tokens outside parentheses are. An opening parenthesis is among them, and a closing one is not.
    fn outer(self) -> impl Iterator<Item = usize> + use<'a> {
        let mut depth = 0usize;
        (0..self.0.len()).filter(move |at| {
            let was_outside = depth == 0;
            match self.0[*at] {
                Token::Sign(b'(') => depth += 1,
                Token::Sign(b')') => depth = depth.saturating_sub(1),
                _ => {}
            }
            was_outside
        })
    }
}
