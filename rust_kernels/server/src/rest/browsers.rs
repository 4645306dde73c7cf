//! Keeping web pages from calling a worker that has no tokens.
//!
//! A page can post to any address that its browser reaches, loopback included. It cannot send a
//! bearer token that it does not know, so a worker with tokens needs none of these checks.

use super::routes::Operation;
use crate::refusal::{Code, Refusal};
use calm_core::errors::quoted;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use std::net::IpAddr;

/// Refuses what a page may have sent. `is_local` says that the port is on loopback, without TLS.
pub fn check(request: &Parts, operation: Operation, is_local: bool) -> Result<(), Refusal> {
    let header = |name| request.headers.get(name).map(http::HeaderValue::as_bytes);
    // A browser names the page on every POST, and on every other call whose reply it may share.
    if let Some(origin) = header(ORIGIN) {
        return Err(denied("from the web page", origin));
    }
    // A page whose name has been pointed at loopback reads replies as its own, and its GET has no
    // Origin. Its name is still in Host. With TLS, the certificate would not match that name.
    let host = request.uri.authority().map(|name| name.as_str().as_bytes()).or(header(HOST));
    if let Some(host) = host.filter(|host| is_local && !needs_no_lookup(host)) {
        return Err(denied("on loopback but for localhost or an IP address, not for", host));
    }
    // Old browsers submit a form with no Origin. `curl -d` sends the type of a URL-encoded form
    // too, but with a body of JSON, which no such form can produce.
    if matches!(operation, Operation::Load | Operation::Unload) {
        let kind = header(CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
        let is_empty = header(CONTENT_LENGTH).is_none_or(|length| length == b"0");
        if kind.starts_with(b"text/plain")
            || kind.starts_with(b"multipart/")
            || (kind.starts_with(b"application/x-www-form-urlencoded") && is_empty)
        {
            return Err(denied("to load or unload from a form, whose Content-Type is", &kind));
        }
    }
    Ok(())
}

/// Whether `host` names a machine that no DNS server has a say in.
fn needs_no_lookup(host: &[u8]) -> bool {
    if host.starts_with(b"127.0.0.1:") || host.starts_with(b"localhost:") {
        return true;
    }
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        let last_label = name.rsplit('.').next().unwrap_or(name);
        last_label.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

fn denied(which: &str, value: &[u8]) -> Refusal {
    let value = quoted(&String::from_utf8_lossy(value));
    let message = format!("a worker without tokens takes no call {which} {value}");
    Refusal::new(Code::PermissionDenied, message)
}
