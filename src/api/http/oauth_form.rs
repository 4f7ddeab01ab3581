//! The forms that OAuth clients post.

use axum::http::{HeaderMap, header};
use percent_encoding::percent_decode_str;

use crate::{
    model::{Duration, OAuthError, Problem},
    service::{
        CodeProof, Credentials, ExchangeParameters, LoginGrant, LoginSecret, unknown_secret,
    },
};

pub const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
pub const REFRESH_TOKEN: &str = "refresh_token";
pub const AUTHORIZATION_CODE: &str = "authorization_code";

/// Each takes many times the space of its text.
const MAX_PARAMETERS: usize = 1000;

/// A request's parameters, in order.
pub struct Form(Vec<(String, String)>);

impl Form {
    /// Also completes the peer's credentials, which OAuth encodes and may put in the body.
    pub fn read(
        headers: &HeaderMap,
        body: &[u8],
        credentials: &mut Credentials,
    ) -> Result<Self, Problem> {
        let content_type = headers
            .get(header::CONTENT_TYPE)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        if !content_type.to_ascii_lowercase().starts_with("application/x-www-form-urlencoded") {
            return Err(invalid("The body must be application/x-www-form-urlencoded."));
        }
        // RFC 6749 section 3.2: a parameter without a value is as if omitted.
        let given = url::form_urlencoded::parse(body).filter(|(_, value)| !value.is_empty());
        let owned = given.map(|(name, value)| (name.into_owned(), value.into_owned()));
        let form = Self(owned.take(MAX_PARAMETERS + 1).collect());
        if form.0.len() > MAX_PARAMETERS {
            return Err(invalid(format!("The body has more than {MAX_PARAMETERS} parameters.")));
        }

        // RFC 6749 section 2.3.1.
        let posted_secret = form.optional("client_secret")?;
        match credentials {
            none @ Credentials::None if !posted_secret.is_empty() => {
                *none = Credentials::Secret {
                    name: form.required("client_id")?,
                    secret: posted_secret,
                };
            }
            _ if !posted_secret.is_empty() => {
                return Err(invalid(
                    "Send the credentials in the header or in the body, not in both.",
                ));
            }
            Credentials::Secret { name, secret } => *credentials = decode_basic(name, secret),
            _ => {}
        }
        Ok(form)
    }

    /// `None` unless it is for the token of an MCP client's login.
    pub fn login_grant(&self, credentials: &Credentials) -> Result<Option<LoginGrant>, Problem> {
        let (secret, code) = match self.required("grant_type")?.as_str() {
            AUTHORIZATION_CODE => {
                let secret =
                    LoginSecret::parse(&self.required("code")?).ok_or_else(unknown_secret)?;
                let verifier = self.required("code_verifier")?;
                (
                    Some(secret),
                    Some(CodeProof { verifier, redirect_uri: self.optional("redirect_uri")? }),
                )
            }
            REFRESH_TOKEN => (LoginSecret::parse(&self.required("refresh_token")?), None),
            _ => (None, None),
        };
        let Some(secret) = secret else { return Ok(None) };
        // If these were ignored, the token would be wider than was asked for.
        if !self.limits()?.is_empty() || !self.optional("ttl")?.is_empty() {
            return Err(invalid("A login's token takes neither authorization_details nor ttl."));
        }
        // Some public clients name themselves with an empty secret.
        let client_id = match credentials {
            Credentials::Readings { name, .. } => name.clone(),
            _ => self.required("client_id")?,
        };
        Ok(Some(LoginGrant { secret, client_id, resource: self.optional("resource")?, code }))
    }

    /// The id of a client that brings no secret. Empty if there is none.
    pub fn public_client_id(&self, credentials: &Credentials) -> Result<String, Problem> {
        match credentials {
            Credentials::None => self.optional("client_id"),
            Credentials::Readings { name, secrets } if secrets == &[""] => Ok(name.clone()),
            _ => Ok(String::new()),
        }
    }

    pub fn exchange(&self) -> Result<ExchangeParameters, Problem> {
        let (subject_token, refresh_token) = match self.required("grant_type")?.as_str() {
            // RFC 6749 section 3.2: a `refresh_token` here, such as the provider's, is ignored.
            TOKEN_EXCHANGE => (self.required("subject_token")?, String::new()),
            // A `subject_token` may be the narrower, so it is kept, and the two are refused.
            REFRESH_TOKEN => (self.optional("subject_token")?, self.required("refresh_token")?),
            _ => {
                let detail = format!(
                    "grant_type must be {TOKEN_EXCHANGE}, {REFRESH_TOKEN} or {AUTHORIZATION_CODE}."
                );
                return Err(OAuthError::UnsupportedGrantType.because(detail));
            }
        };
        let ttl = match self.optional("ttl")?.as_str() {
            "" => None,
            text => Some(
                text.parse::<u32>()
                    .map_err(|_| invalid("ttl must be a whole number of seconds."))?,
            ),
        };
        Ok(ExchangeParameters {
            subject_token,
            refresh_token,
            subject_token_type: self.optional("subject_token_type")?,
            actor_token: self.optional("actor_token")?,
            actor_token_type: self.optional("actor_token_type")?,
            client_id: self.optional("client_id")?,
            audience: self.all("audience").collect(),
            resource: self.all("resource").collect(),
            scope: self.optional("scope")?,
            requested_token_type: self.optional("requested_token_type")?,
            authorization_details_json: self.limits()?,
            ttl: ttl.map(|seconds| Duration::seconds(seconds.into())),
            delegation_id: self.optional("delegation_id")?,
            task: self.optional("task")?,
        })
    }

    /// Under gRPC's name too: if that were ignored, the token would lack the limits.
    fn limits(&self) -> Result<String, Problem> {
        let usual = self.optional("authorization_details")?;
        let as_in_grpc = self.optional("authorization_details_json")?;
        match (usual.is_empty(), as_in_grpc.is_empty()) {
            (_, true) => Ok(usual),
            (true, false) => Ok(as_in_grpc),
            (false, false) => Err(invalid("authorization_details is given under two names.")),
        }
    }

    fn all(&self, name: &str) -> impl Iterator<Item = String> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.clone())
    }

    /// Empty if omitted.
    fn optional(&self, name: &str) -> Result<String, Problem> {
        let mut values = self.all(name);
        let first = values.next().unwrap_or_default();
        if values.next().is_some() {
            Err(invalid(format!("{name} is given more than once.")))
        } else {
            Ok(first)
        }
    }

    pub fn required(&self, name: &str) -> Result<String, Problem> {
        match self.optional(name)? {
            value if value.is_empty() => Err(invalid(format!("{name} is missing."))),
            value => Ok(value),
        }
    }
}

/// RFC 6749 section 2.3.1 has both halves form-encoded. Many clients send them as they are, or
/// leave a `+` alone.
fn decode_basic(name: &str, secret: &str) -> Credentials {
    let percent_decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let form_decode = |text: &str| percent_decode(&text.replace('+', " "));
    let mut secrets = vec![form_decode(secret), percent_decode(secret), secret.to_owned()];
    secrets.dedup();
    Credentials::Readings { name: form_decode(name), secrets }
}

fn invalid(detail: impl Into<String>) -> Problem {
    OAuthError::InvalidRequest.because(detail)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzzing::{costs_its_size, survives_damage};

    const FORMS: &[&str] = &[concat!(
        "grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Atoken-exchange&subject_token=a.b.c&",
        "audience=orders&scope=a+b&ttl=60&client_id=bot&client_secret=s%C3%A9",
    )];

    fn read_exchange(body: &str) -> Result<ExchangeParameters, Problem> {
        let content_type = "application/x-www-form-urlencoded".parse().unwrap();
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, content_type)]);
        Form::read(&headers, body.as_bytes(), &mut Credentials::None)?.exchange()
    }

    #[test]
    fn forms_survive() {
        let has_subject = |it: ExchangeParameters| assert!(!it.subject_token.is_empty());
        survives_damage(|body| read_exchange(body).map(has_subject).is_ok(), FORMS);
    }

    #[test]
    #[ignore = "measures CPU time"]
    fn cost_follows_size() {
        costs_its_size(read_exchange, FORMS);
    }

    #[test]
    fn a_form_of_too_many_parameters_is_refused() {
        let body = FORMS[0].to_owned() + &"&audience=a".repeat(MAX_PARAMETERS);
        assert!(read_exchange(&body).err().unwrap().detail.contains("more than 1000"));
    }
}
