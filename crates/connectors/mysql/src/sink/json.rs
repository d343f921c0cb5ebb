//! Writes a MySQL `json` value so that it prints as it did at the source.
//!
//! A document can hold decimals, but the server reads every fraction in JSON text as a double, and not always as the
//! nearest one. So each number that might change is set again from an SQL literal.

use super::write::push_quoted;

enum Step<'a> {
    /// With its quotes.
    Key(&'a str),
    Index(usize),
}

pub fn push(document: &str, sql: &mut Vec<u8>) {
    let patches = patches(document);
    if patches.is_empty() {
        return push_quoted(document.as_bytes(), sql);
    }
    sql.extend_from_slice(b"JSON_SET(");
    push_quoted(document.as_bytes(), sql);
    for (path, number) in patches {
        sql.push(b',');
        push_quoted(path.as_bytes(), sql);
        sql.push(b',');
        sql.extend_from_slice(number.as_bytes());
    }
    sql.push(b')');
}

/// The path and the literal of each such number.
fn patches(document: &str) -> Vec<(String, String)> {
    let (bytes, mut at, mut path, mut string, mut patches) = (document.as_bytes(), 0, Vec::new(), "", Vec::new());
    while let Some(&byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match (byte, path.last_mut()) {
            (b'"', _) => {
                while bytes.get(at).is_some_and(|byte| *byte != b'"') {
                    at += 1 + usize::from(bytes[at] == b'\\');
                }
                at += 1;
                string = document.get(start..at).unwrap_or_default();
            }
            (b'{', _) => path.push(Step::Key("")),
            (b'[', _) => path.push(Step::Index(0)),
            (b'}' | b']', _) => drop(path.pop()),
            (b':', Some(Step::Key(key))) => *key = string,
            (b',', Some(Step::Index(index))) => *index += 1,
            (b'-' | b'0'..=b'9', _) => {
                at += bytes[at..].iter().take_while(|byte| b"0123456789.eE+-".contains(byte)).count();
                let step = |step: &Step| match step {
                    Step::Key(key) => format!(".{key}"),
                    Step::Index(index) => format!("[{index}]"),
                };
                let place = || ["$".into()].into_iter().chain(path.iter().map(step)).collect();
                patches.extend(literal(&document[start..at]).map(|literal| (place(), literal)));
            }
            _ => {}
        }
    }
    patches
}

/// `None` if the number survives as text.
fn literal(number: &str) -> Option<String> {
    let double: f64 = number.parse().ok()?;
    if number.contains(['e', 'E']) {
        return Some(number.into());
    }
    let Some((_, fraction)) = number.split_once('.') else {
        return (number.parse::<i64>().is_err() && number.parse::<u64>().is_err()).then(|| number.into());
    };
    // A double prints with its shortest digits, and with an exponent if it is very large or small.
    let is_plain = double == 0.0 || (1e-7..1e15).contains(&double.abs()) || fraction.len() > 30;
    let is_double = is_plain && double.to_string() == number.strip_suffix(".0").unwrap_or(number);
    (!is_double || number.len() > 15).then(|| format!("{number}{}", if is_double { "e0" } else { "" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_text_would_change_are_set_again() {
        let document = r#"{"a": [1, 2.5, 1.0, {"b\"": 12.50}, "3.10", 1e300], "c": 0.30000000000000004, "d": 100000000000000000000}"#;
        let wanted = [
            (r#"$."a"[3]."b\"""#, "12.50"),
            (r#"$."a"[5]"#, "1e300"),
            (r#"$."c""#, "0.30000000000000004e0"),
            (r#"$."d""#, "100000000000000000000"),
        ];
        assert_eq!(patches(document), wanted.map(|(path, number)| (path.to_owned(), number.to_owned())));
    }
}
