//! The server's side of NTLMv2, after [MS-NLMP].

use bytes::{Buf, BufMut};
use hmac::{Hmac, KeyInit, Mac};
use md4::{Digest, Md4};
use md5::Md5;

use super::convert::utf16;

/// Unicode, NTLM, extended session security, target information, a version, and 128-bit keys that are exchanged.
const FLAGS: u32 = 0x6288_0201;
const NONCE: [u8; 8] = *b"a nonce!";
const HEADER_BYTES: u32 = 56;

pub fn challenge() -> Vec<u8> {
    // The domain's name, and the end of the list.
    let information = [&[2, 0, 8, 0], &wide("CORP")[..], &[0; 4]].concat();
    let mut message = b"NTLMSSP\0\x02\0\0\0\0\0\0\0".to_vec();
    message.put_u32_le(HEADER_BYTES);
    message.put_u32_le(FLAGS);
    message.extend(NONCE.iter().chain(&[0; 8]));
    (0..2).for_each(|_| message.put_u16_le(information.len() as u16));
    message.put_u32_le(HEADER_BYTES);
    message.extend([10, 0, 0, 0, 0, 0, 0, 15].iter().chain(&information));
    message
}

/// `DOMAIN\user`, if the client's answer proves the password that this login has.
pub fn authenticate(message: &[u8], password_of: impl Fn(&str) -> Option<String>) -> Option<String> {
    let field =
        |at: usize| &message[(&message[at + 4..]).get_u32_le() as usize..][..(&message[at..]).get_u16_le().into()];
    let [domain, user] = [28, 36].map(|at| String::from_utf16_lossy(&utf16(field(at))));
    let (name, (proof, blob)) = (format!("{domain}\\{user}"), field(20).split_at(16));
    let key = sign(&Md4::digest(wide(&password_of(&name)?)), &wide(&(user.to_uppercase() + &domain)));
    (sign(&key, &[&NONCE, blob].concat()) == proof).then_some(name)
}

fn sign(key: &[u8], text: &[u8]) -> Vec<u8> {
    Hmac::<Md5>::new_from_slice(key).expect("any length will do").chain_update(text).finalize().into_bytes().to_vec()
}

fn wide(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
