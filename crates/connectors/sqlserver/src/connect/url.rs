//! Reads a connection URL. Any part of a malformed one may be the password, so errors quote none of it.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rowtide_core::{Error, Result, Secret};
use tiberius::EncryptionLevel;
use url::Url;

use super::{Address, Endpoint, Login, Trust};

/// Case and underscores do not count, so the names that JDBC and ADO.NET use are read too.
const PARAMETERS: [&str; 11] = [
    "database",
    "instance",
    "browser_port",
    "authentication",
    "token_file",
    "encrypt",
    "trust_server_certificate",
    "ca_file",
    "host_name_in_certificate",
    "application_intent",
    "connect_timeout",
];

const CONNECT_SECONDS: u16 = 30;

pub(super) fn parse(url: &str, base_dir: &Path) -> Result<Endpoint> {
    let url = Url::parse(&url.trim().replace('\\', "%5C")).map_err(|_| malformed("cannot be read"))?;
    if !["sqlserver", "mssql"].contains(&url.scheme()) {
        return Err(malformed("must start with sqlserver:// or mssql://"));
    }
    if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
        return Err(malformed("can be read in two ways"));
    }
    let mut parameters = parameters(&url)?;
    let mut take = |name: &str| parameters.remove(name).filter(|value| !value.is_empty());
    let number = |name: &str, text: Option<String>, default: u16| {
        let number = text.map_or(Some(default), |text| text.parse().ok().filter(|number| *number > 0));
        number.ok_or_else(|| Error::usage(format!("the url's {name} must be a number from 1 to 65535")))
    };
    let lower = |value: Option<String>| value.map(|value| value.to_lowercase());

    let host = decode(url.host_str().unwrap_or_default())?;
    let (host, instance) = host.split_once('\\').map_or((&*host, None), |(host, name)| (host, Some(name.into())));
    if host.is_empty() || host.contains([',', ';']) {
        return Err(malformed("has no valid host"));
    }
    // As in Microsoft's drivers, a port makes the instance's name needless.
    let instance = instance.or(take("instance")).filter(|_| url.port().is_none());
    let port = match instance {
        Some(_) => number("browser_port", take("browser_port"), 1434)?,
        None => url.port().unwrap_or(1433),
    };
    let database = take("database").unwrap_or(decode(url.path().trim_start_matches('/'))?);
    if database.is_empty() {
        return Err(malformed("names no database"));
    }

    let encryption = match lower(take("encrypt")).as_deref() {
        None | Some("true") => EncryptionLevel::Required,
        Some("false") => EncryptionLevel::NotSupported,
        Some("strict") => EncryptionLevel::Strict,
        Some(_) => return Err(Error::usage("the url's encrypt must be true, strict or false")),
    };
    let certificate_name = take("host_name_in_certificate");
    let trust = match (lower(take("trust_server_certificate")).as_deref(), take("ca_file"), encryption) {
        (Some("true"), Some(_), _) | (_, Some(_), EncryptionLevel::NotSupported) => {
            return Err(Error::usage("the url names a ca_file, and also turns off the check that would use it")
                .cure("keep either ca_file, or trust_server_certificate=true or encrypt=false"));
        }
        (None | Some("false"), Some(file), _) => Trust::File(base_dir.join(file)),
        (Some("true"), ..) | (None, _, EncryptionLevel::NotSupported) => Trust::Any,
        (None, _, EncryptionLevel::Required) if certificate_name.is_none() => Trust::Default,
        (None | Some("false"), ..) => Trust::System,
        (Some(_), ..) => return Err(Error::usage("the url's trust_server_certificate must be true or false")),
    };
    let read_only = match lower(take("application_intent")).as_deref() {
        None | Some("readwrite") => false,
        Some("readonly") => true,
        Some(_) => return Err(Error::usage("the url's application_intent must be ReadOnly or ReadWrite")),
    };
    let (user, password) = (decode(url.username())?, Secret::new(decode(url.password().unwrap_or_default())?));
    let token_file = take("token_file").map(|file| base_dir.join(file));

    Ok(Endpoint {
        address: Address { host: host.trim_matches(['[', ']']).into(), port, instance },
        login: Login::new(lower(take("authentication")).as_deref(), user, password, token_file)?,
        connect_timeout: Duration::from_secs(
            number("connect_timeout", take("connect_timeout"), CONNECT_SECONDS)?.into(),
        ),
        replaces_invalid_text: false,
        database,
        encryption,
        trust,
        certificate_name,
        read_only,
    })
}

fn parameters(url: &Url) -> Result<HashMap<&'static str, String>> {
    let plain = |name: &str| name.replace('_', "").to_lowercase();
    let pairs = url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    let read = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap_or_default();
        let known = PARAMETERS.into_iter().find(|known| plain(known) == plain(name)).ok_or_else(|| {
            Error::usage("the url has a parameter that is not supported")
                .cure(format!("use only these: {}", PARAMETERS.join(", ")))
        })?;
        Ok((known, decode(value)?))
    };
    pairs.map(read).collect()
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| malformed("has a % escape that is not text"))
}

pub(super) fn malformed(fault: &str) -> Error {
    Error::usage(format!("the url {fault}")).cure(
        "write it as sqlserver://user:password@host:1433/database, with @ / ? # % in a password or name as \
         %40 %2F %3F %23 %25",
    )
}

#[cfg(test)]
mod tests {
    use rowtide_core::ErrorKind;

    use super::*;

    #[test]
    fn reads_urls_as_people_write_them() {
        let cases = [
            ("sqlserver://app:pw@db.example.com/shop", "pw db.example.com:1433/shop Required Default"),
            (" mssql://app:p@w\\!@[::1]:7/a%20b ", "p@w\\! [::1]:7/a b Required Default"),
            ("sqlserver://app:a%2Fb@10.0.0.1\\SALES/shop?encrypt=strict", "a/b 10.0.0.1\\SALES/shop Strict System"),
            ("sqlserver://app@h:7?instance=SALES&database=shop&encrypt=False", " h:7/shop NotSupported Any"),
            ("sqlserver://app@h/shop?instance=SALES&TrustServerCertificate=true", " h\\SALES/shop Required Any"),
            ("sqlserver://app@h/shop?ca_file=ca.pem", " h:1433/shop Required File(\"/etc/ca.pem\")"),
        ];
        for (url, expected) in cases {
            let endpoint = parse(url, Path::new("/etc")).unwrap();
            let Login::Sql { password, .. } = &endpoint.login else { panic!("{url} is a SQL login") };
            let Endpoint { encryption, trust, .. } = &endpoint;
            assert_eq!(format!("{} {endpoint} {encryption:?} {trust:?}", password.expose()), expected);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        let urls = [
            "postgres://app:hunter2@h/shop",
            "Server=h;Password=hunter2",
            "sqlserver://h;user=app;password=hunter2",
            "sqlserver://app:hunter2/shop",
            "sqlserver://app:1/hunter2@h/shop",
            "sqlserver://app:x@hunter2#y@h/shop",
            "sqlserver://app:hunter2@h",
            "sqlserver://app:hunter2@h,1433/shop",
            "sqlserver://app@h/shop?hunter2=y",
            "sqlserver://app:hunter2@h/shop?encrypt=maybe",
            "sqlserver://app:hunter2@h/shop?ca_file=ca.pem&trust_server_certificate=true",
            "sqlserver://h/shop?authentication=entra",
        ];
        for url in urls {
            let error = parse(url, Path::new("/etc")).err().unwrap_or_else(|| panic!("{url} was accepted"));
            assert_eq!(error.kind, ErrorKind::Usage);
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
