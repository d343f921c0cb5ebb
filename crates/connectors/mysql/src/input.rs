//! Reads the integers and strings of the protocol and the binlog. Every read is checked, and gives `None` at the end.

#[derive(Clone, Copy)]
pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let taken;
        (taken, self.0) = self.0.split_at_checked(count)?;
        Some(taken)
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// An integer of up to eight bytes, lowest first.
    #[inline]
    pub fn little(&mut self, width: usize) -> Option<u64> {
        self.take(width).map(little)
    }

    /// An integer whose first byte is its value or its width.
    #[inline]
    pub fn packed(&mut self) -> Option<u64> {
        match self.byte()? {
            0xfc => self.little(2),
            0xfd => self.little(3),
            0xfe => self.little(8),
            small => Some(small.into()),
        }
    }

    /// A string after its packed length.
    #[inline]
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let length = self.packed()?;
        self.take(length.try_into().ok()?)
    }

    /// A string after a length of `width` bytes.
    #[inline]
    pub fn prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.little(width)?;
        self.take(length.try_into().ok()?)
    }

    pub fn until_nul(&mut self) -> Option<&'a [u8]> {
        let text = self.take(self.0.iter().position(|byte| *byte == 0)?)?;
        self.byte().map(|_| text)
    }

    /// A value of a row in the text protocol, or null.
    #[inline]
    pub fn cell(&mut self) -> Option<Option<&'a [u8]>> {
        if self.0.first() == Some(&0xfb) { self.byte().map(|_| None) } else { self.counted().map(Some) }
    }
}

#[inline]
pub(crate) fn little(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
    }
}

#[inline]
pub(crate) fn big(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// Reads the low `width` bytes as two's complement.
#[inline]
pub(crate) fn signed(value: u64, width: usize) -> i64 {
    let unused = 64 - 8 * width.clamp(1, 8) as u32;
    ((value << unused) as i64) >> unused
}
