//! Types that are stored as text but do not compare as text, and what is known of each one's spelling.

use std::net::IpAddr;
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::compute::regexp_is_match_scalar;

/// What a column or an expression holds. `None` for ordinary text and for every type that is not text.
pub type Spelling = Option<Arc<Spelled>>;

#[derive(Debug)]
pub struct Spelled {
    /// The column that the values come from, and its type, for errors.
    pub origin: String,
    pub kind: Kind,
}

#[derive(Debug, PartialEq)]
pub enum Kind {
    /// Blanks fill it to the width of this type, and do not count.
    Padded(String),
    Caseless,
    Uuid {
        is_upper: bool,
        sorts: bool,
    },
    /// The labels, in order.
    Enum(Vec<String>),
    /// A date or time whose text sorts rightly. It has a digit for each zero of `form`, less a `trimmed` fraction.
    Clock {
        form: &'static str,
        trimmed: bool,
        zone: &'static str,
    },
    Address {
        always_masked: bool,
    },
    /// A value has one spelling, and text that matches this pattern is such a spelling.
    Exact(String),
    /// Equal values may be spelled differently, as `1 day` and `24:00:00` are.
    Loose,
    Row(Vec<(String, Arc<Spelled>)>),
}

impl Spelled {
    pub fn row(fields: impl Iterator<Item = (String, Spelling)>) -> Spelling {
        let fields: Vec<_> = fields.filter_map(|(name, spelling)| Some((name, spelling?))).collect();
        Some(Arc::new(Self { origin: fields.first()?.1.origin.clone(), kind: Kind::Row(fields) }))
    }

    /// What comes out where values from several places meet, as in `coalesce` or `UNION`.
    pub fn merge<'a>(spellings: impl IntoIterator<Item = &'a Spelling>) -> Spelling {
        spellings.into_iter().flatten().cloned().reduce(|first, next| match first == next {
            true => first,
            false => Arc::new(Self { origin: format!("{} mixed with another type", next.origin), kind: Kind::Loose }),
        })
    }

    pub fn has_one_spelling(&self) -> bool {
        match &self.kind {
            Kind::Row(fields) => fields.iter().all(|(_, field)| field.has_one_spelling()),
            kind => !matches!(kind, Kind::Loose | Kind::Caseless),
        }
    }

    pub fn sorts_as_text(&self) -> bool {
        match &self.kind {
            Kind::Row(fields) => fields.iter().all(|(_, field)| field.sorts_as_text()),
            kind => matches!(kind, Kind::Padded(_) | Kind::Uuid { sorts: true, .. } | Kind::Clock { .. }),
        }
    }

    /// A literal as the source would spell it, if that is known.
    pub fn respell(&self, text: &str) -> Option<String> {
        match &self.kind {
            Kind::Uuid { is_upper, .. } => {
                let mut digits = text.replace(['-', '{', '}'], "");
                if digits.len() == 32 && digits.is_ascii() {
                    [20, 16, 12, 8].into_iter().for_each(|at| digits.insert(at, '-'));
                } else {
                    digits = text.into();
                }
                Some(if *is_upper { digits.to_uppercase() } else { digits.to_lowercase() })
            }
            Kind::Clock { form, trimmed, zone } => {
                let text = text.strip_suffix(zone).unwrap_or(text).replace('T', " ");
                let (given, rest) = form.split_at_checked(text.len())?;
                let ends_a_field = rest.is_empty() || given.contains('.') || rest.starts_with([' ', ':', '.']);
                (ends_a_field && text.replace(|it: char| it.is_ascii_digit(), "0") == given).then(|| {
                    let full = text + rest;
                    let is_trimmed = *trimmed && full.contains('.');
                    format!(
                        "{}{zone}",
                        if is_trimmed { full.trim_end_matches('0').trim_end_matches('.') } else { &full }
                    )
                })
            }
            Kind::Address { always_masked } => {
                let (address, mask) = text.split_once('/').map_or((text, None), |(it, mask)| (it, Some(mask)));
                let (address, all) = match address.parse().ok()? {
                    // Servers differ on whether to write these with dots.
                    IpAddr::V6(it) if (1 << 16..1 << 32).contains(&it.to_bits()) => return None,
                    address => (address, if address.is_ipv4() { 32 } else { 128 }),
                };
                let mask = mask.map_or(Ok(all), str::parse::<u8>).ok()?;
                Some(if mask == all && !always_masked { address.to_string() } else { format!("{address}/{mask}") })
            }
            Kind::Exact(pattern) => {
                let found = regexp_is_match_scalar(&StringArray::from(vec![text]), &format!("^({pattern})$"), None);
                found.ok()?.value(0).then(|| text.into())
            }
            _ => Some(text.into()),
        }
    }
}

/// Equal if they spell and order values alike, wherever those come from.
impl PartialEq for Spelled {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}
