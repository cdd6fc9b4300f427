//! Finds the tables, checks their format, and makes them at first use.

use super::connection::{Connection, Query};
use super::error::Result;
use crate::store::sql::rows::check_version;

/// It looks in the catalog, so that tables which the user may not read are not taken for an empty store.
const FIND: &str = "
    SELECT schemaname::text FROM pg_catalog.pg_tables
    WHERE tablename = 'feedmill_format'
        AND coalesce(schemaname = $1::text::name, schemaname = ANY (current_schemas(false)))
    ORDER BY array_position(current_schemas(false), schemaname) LIMIT 1";

/// Workers that start together make the tables one at a time. The number is "feedmill" in ASCII.
const BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock(x'666565646d696c6c'::int8)";

/// The schema that the user named, if any.
#[derive(Clone, Copy)]
pub struct Schema<'a>(pub Option<&'a str>);

impl Schema<'_> {
    /// Makes a new connection look for tables here.
    pub async fn enter(self, connection: &Connection) -> Result<()> {
        if let Some(name) = self.0 {
            let set = Query::new("SELECT set_config('search_path', $1, false)");
            connection.rows(set.with(quoted(name))).await?;
        }
        Ok(())
    }

    /// Whether the tables are there. It fails if they have another format.
    pub async fn has_tables(self, connection: &Connection) -> Result<bool> {
        let find = Query::new(FIND).with(self.0.map(str::to_owned));
        let Some(found) = connection.rows(find).await?.pop() else {
            return Ok(false);
        };
        let name = quoted(found.try_get(0)?);
        let sql = format!("SELECT version::int8 FROM {name}.feedmill_format");
        let version = connection.row(&sql).await?.try_get(0)?;
        check_version(version, format_args!("the PostgreSQL schema {name}"))?;
        Ok(true)
    }

    pub async fn create_tables(self, connection: &Connection) -> Result<()> {
        connection.run(BEGIN).await?;
        if !self.has_tables(connection).await? {
            if let Some(name) = self.0 {
                // IF NOT EXISTS would need the right to create a schema, even if it is there.
                let find = Query::new("SELECT FROM pg_namespace WHERE nspname = $1::text::name");
                if connection
                    .rows(find.with(name.to_owned()))
                    .await?
                    .is_empty()
                {
                    let create = format!("CREATE SCHEMA {}", quoted(name));
                    connection.run(&create).await?;
                }
            }
            connection.run(include_str!("schema.sql")).await?;
        }
        connection.run("COMMIT").await
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
