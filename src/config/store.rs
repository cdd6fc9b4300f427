//! The `[store]` table, and the store that it makes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::feeds::{hidden, tls};
use super::reader::{Shape, Table, by_kind, matching, secret};
use super::template::Template;
use crate::Tls;
use crate::store::{self, Store};

/// Everything that a store is built from, so two that are equal are one store.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoreConfig {
    Local { state_dir: PathBuf },
    Postgres(Box<PostgresConfig>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PostgresConfig {
    url: Template,
    password: Option<Template>,
    schema: Option<String>,
    pub(super) tls: Option<Tls>,
}

#[derive(Clone, Copy)]
enum Kind {
    Local,
    Postgres,
}

const KINDS: &[(&str, Kind)] = &[("local", Kind::Local), ("postgres", Kind::Postgres)];

impl StoreConfig {
    pub(super) fn local(state_dir: &Path) -> Self {
        Self::Local {
            state_dir: state_dir.to_owned(),
        }
    }

    pub(super) fn shape(state_dir: &Path) -> Shape<'_, Self> {
        by_kind(KINDS, move |table, kind| match kind {
            Kind::Local => Self::local(state_dir),
            Kind::Postgres => Self::Postgres(Box::new(postgres(table))),
        })
    }

    /// The value of its `kind` key.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Local { .. } => "local",
            Self::Postgres(_) => "postgres",
        }
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self, Self::Local { .. })
    }

    /// It does no I/O.
    pub(super) fn build(&self) -> Arc<dyn Store> {
        match self {
            Self::Local { state_dir } => Arc::new(store::LocalStore::new(state_dir)),
            #[cfg(feature = "postgres")]
            Self::Postgres(config) => {
                let mut options = store::PostgresOptions::new(config.url.secret());
                options.password = config.password.as_ref().map(Template::secret);
                options.tls.clone_from(&config.tls);
                options.schema.clone_from(&config.schema);
                Arc::new(store::Postgres::new(options))
            }
            #[cfg(not(feature = "postgres"))]
            Self::Postgres(_) => unreachable!("loading refuses a kind that is not compiled in"),
        }
    }
}

fn postgres(table: &mut Table<'_>) -> PostgresConfig {
    const SCHEMA: &str = "a name of 1 to 63 bytes with no control character";
    if !cfg!(feature = "postgres")
        && let Some(kind) = table.get("kind")
    {
        kind.error("this feedmill was built without the cargo feature `postgres`");
    }
    // PostgreSQL cuts a longer name short, so two could mean one schema.
    let is_schema = |name: &str| (1..=63).contains(&name.len()) && !name.contains(char::is_control);
    PostgresConfig {
        url: table
            .key("url", "The server and the database.")
            .required(postgres_url())
            .unwrap_or_default(),
        password: table
            .key("password", "Overrides the password in the URL.")
            .optional(hidden(secret())),
        schema: table
            .key("schema", "The schema that holds the tables.")
            .optional(matching(SCHEMA, is_schema)),
        tls: tls(table),
    }
}

/// The store has its own parser, since its URL may name several hosts or a socket.
fn postgres_url<'s>() -> Shape<'s, Template> {
    let shape = hidden(secret()).map(Template::into_url);
    #[cfg(feature = "postgres")]
    let shape = shape.then(|value, url| match store::check_url(&value.render(&url)?) {
        Ok(()) => Some(url),
        Err(why) => value.refuse(why),
    });
    shape
}
