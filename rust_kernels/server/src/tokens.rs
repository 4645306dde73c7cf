//! Bearer tokens, and what each may do.

use foldhash::HashMap;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};

use crate::refusal::{Code, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Score,
    Feedback,
    Admin,
}

impl Right {
    pub fn name(self) -> &'static str {
        match self {
            Self::Score => "score",
            Self::Feedback => "feedback",
            Self::Admin => "admin",
        }
    }
}

/// A token is looked up by its hash, so that the time taken tells nothing of any token.
pub struct Tokens(HashMap<[u8; 32], Vec<String>>);

impl Tokens {
    /// From each token with the names of its rights.
    pub fn new(tokens: impl IntoIterator<Item = (String, Vec<String>)>) -> Self {
        Self(tokens.into_iter().map(|(token, rights)| (hashed(token.as_bytes()), rights)).collect())
    }

    pub fn check(&self, headers: &HeaderMap, right: Right) -> Result<(), Refusal> {
        let value = headers.get(AUTHORIZATION).map_or(&[][..], http::HeaderValue::as_bytes);
        let token = match value.split_at_checked("bearer ".len()) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token.trim_ascii(),
            _ => {
                return Err(Refusal::new(
                    Code::Unauthenticated,
                    "this worker needs a bearer token",
                ));
            }
        };
        let Some(rights) = self.0.get(&hashed(token)) else {
            return Err(Refusal::new(Code::Unauthenticated, "the token is not known"));
        };
        if rights.iter().any(|name| name == right.name()) {
            return Ok(());
        }
        let message = format!("the token lacks the right \"{}\"", right.name());
        Err(Refusal::new(Code::PermissionDenied, message))
    }
}

fn hashed(token: &[u8]) -> [u8; 32] {
    Sha256::digest(token).into()
}
