//! Pre-login, TLS and the login itself.

use std::io;
use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::convert::utf16;
use super::session::Session;
use super::wire::Wire;
use super::{Result, Shared, fault, ntlm, tokens};

const ENCRYPT_NOT_SUPPORTED: u8 = 2;
const ENCRYPT_ON: u8 = 1;
const FEDERATED: u8 = 2;
const INTEGRATED: u8 = 0x80;
const SSPI_TOKEN: u8 = 0xed;

pub struct Certificates {
    /// In PEM: the authority that signed the server's certificate for `localhost`, and one that did not.
    pub authority: String,
    pub stranger: String,
    config: Arc<ServerConfig>,
}

pub static CERTIFICATES: LazyLock<Certificates> = LazyLock::new(|| {
    let folder = tempfile::tempdir().expect("a temporary folder");
    crate::certificates::create(|| {
        let mut openssl = std::process::Command::new("openssl");
        openssl.current_dir(folder.path());
        openssl
    });
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).expect("openssl wrote it");
    let chain = vec![CertificateDer::from_pem_slice(read("server.crt").as_bytes()).expect("a certificate")];
    let key = PrivateKeyDer::from_pem_slice(read("server.key").as_bytes()).expect("a key");
    // Inside pre-login packets, SQL Server has only TLS 1.2.
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_protocol_versions(&[&rustls::version::TLS12]).expect("it is built in");
    let config = config.with_no_client_auth().with_single_cert(chain, key).expect("they match").into();
    Certificates { authority: read("ca.crt"), stranger: read("other-ca.crt"), config }
});

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Primary,
    Replica,
    /// Sends every client on to the primary, as Azure's gateway does.
    Gateway,
}

/// `None` if the client was refused or sent elsewhere.
pub fn accept(wire: &mut Wire, shared: &Shared, role: Role) -> io::Result<Option<Session>> {
    let is_strict = wire.accept_strict(&CERTIFICATES.config)?;
    let prelogin = wire.receive()?.1;
    let option = |token: u8| {
        let found = prelogin.chunks(5).take_while(|entry| entry[0] != 0xff).find(|entry| entry[0] == token);
        found.map(|entry| prelogin[usize::from(u16::from_be_bytes([entry[1], entry[2]]))])
    };
    let encrypts = option(1) != Some(ENCRYPT_NOT_SUPPORTED) && shared.state.lock().server.options.offers_tls;
    // The version, the encryption, and whether the login is federated.
    wire.out.extend([0, 0, 16, 0, 6, 1, 0, 22, 0, 1, 6, 0, 23, 0, 1, 0xff, 16, 0, 0, 0, 0, 0]);
    wire.out.extend([if encrypts { ENCRYPT_ON } else { ENCRYPT_NOT_SUPPORTED }, option(6).unwrap_or(0)]);
    wire.answer(true)?;
    if encrypts && !is_strict {
        wire.handshake(&CERTIFICATES.config)?;
    }
    let login = wire.receive()?.1;
    let mut proof = None;
    if login[25] & INTEGRATED != 0 {
        tokens::sized(&mut wire.out, SSPI_TOKEN, &ntlm::challenge());
        wire.answer(true)?;
        proof = Some(wire.receive()?.1);
    }
    let outcome = log_in(&login, proof.as_deref(), shared, role, &mut wire.out);
    outcome.as_ref().err().into_iter().for_each(|fault| tokens::error(&mut wire.out, fault));
    tokens::done(&mut wire.out, tokens::DONE, if outcome.is_err() { tokens::FAILED } else { 0 }, None);
    wire.answer(true)?;
    wire.packet_size = packet_size(&login);
    Ok(outcome.ok().flatten())
}

fn log_in(
    login: &[u8],
    proof: Option<&[u8]>,
    shared: &Shared,
    role: Role,
    out: &mut Vec<u8>,
) -> Result<Option<Session>> {
    let field = |at: usize, width: usize| {
        let mut entry = &login[at..];
        &login[entry.get_u16_le().into()..][..width * usize::from(entry.get_u16_le())]
    };
    let text = |bytes: &[u8]| String::from_utf16_lossy(&utf16(bytes));
    let password: Vec<u8> = field(44, 2).iter().map(|byte| (byte ^ 0xa5).rotate_left(4)).collect();
    let (user, database, is_read_only) = (text(field(40, 2)), text(field(68, 2)), login[26] & 0x20 != 0);
    let extension =
        (login[27] & 0x10 != 0).then(|| &login[(&login[(&login[56..]).get_u16_le().into()..]).get_u32_le() as usize..]);
    let token = extension.filter(|features| features[0] == FEDERATED).map(|mut feature| {
        feature.advance(6);
        let length = feature.get_u32_le() as usize;
        text(&feature[..length])
    });

    let mut state = shared.state.lock();
    let name = match (&token, proof) {
        (_, Some(proof)) => ntlm::authenticate(proof, |name| Some(state.server.logins.get(name)?.password.clone())),
        (Some(token), None) => (state.server.token.as_ref() == Some(token)).then(|| "sa".into()),
        (None, None) => {
            state.server.logins.get(&user).filter(|known| known.password == text(&password)).map(|_| user.clone())
        }
    };
    let name: String = name.ok_or_else(|| fault(18456, format!("Login failed for user '{user}'.")))?;
    if !state.databases.get(&database).is_some_and(|own| name == "sa" || own.users.contains_key(&name)) {
        return Err(fault(4060, format!("Cannot open database \"{database}\" requested by the login.")));
    } else if role == Role::Replica && !is_read_only {
        return Err(fault(978, "The target database is only accessible when the application intent is read only."));
    }
    let mut sizes = Vec::new();
    [packet_size(login), 4096].iter().for_each(|size| tokens::short_text(&mut sizes, &size.to_string()));
    tokens::environment(out, 4, &sizes);
    tokens::sized(out, 0xad, &[1, 0x74, 0, 0, 4, 0, 16, 0, 0, 0]);
    out.extend(token.iter().flat_map(|_| [0xae, FEDERATED, 0, 0, 0, 0, 0xff]));
    let elsewhere = match role {
        Role::Gateway => Some(state.server.port),
        Role::Primary if is_read_only => state.server.replica_port,
        _ => None,
    };
    if let Some(port) = elsewhere {
        let mut route = vec![0];
        route.put_u16_le(port);
        tokens::long_text(&mut route, "localhost");
        tokens::environment(out, 20, &[&(route.len() as u16).to_le_bytes(), &route[..], &[0, 0]].concat());
        return Ok(None);
    }
    state.server.last_session += 1;
    let (id, is_on_replica) = (state.server.last_session, role == Role::Replica);
    Ok(Some(Session { id, login: name, database, is_on_replica, ..Session::default() }))
}

fn packet_size(login: &[u8]) -> usize {
    (&login[8..]).get_u32_le() as usize
}
