//! Text that must stay out of logs, and that may change while we run.

use std::fmt;
use std::io;
use std::sync::Arc;

/// A password, a token, or a URL that may hold one. It never prints.
#[derive(Clone)]
pub struct Secret(Arc<dyn Fn() -> io::Result<String> + Send + Sync>);

impl Secret {
    /// A secret that is fetched again for each connection, so that it can be
    /// rotated. An error from `fetch` is logged, and must not hold the secret.
    pub fn rotating(fetch: impl Fn() -> io::Result<String> + Send + Sync + 'static) -> Self {
        Self(Arc::new(fetch))
    }

    /// The current value.
    pub(crate) fn expose(&self) -> io::Result<String> {
        (self.0)()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self::rotating(move || Ok(text.clone()))
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
