//! The connections of one store. Each call has one to itself, so one that waits for a lock delays no other.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::connection::Connection;
use super::error::Result;
use super::login::Login;
use super::options::PostgresOptions;
use super::schema::Schema;
use crate::mutex::lock;
use crate::store::error::StoreError;

/// Calls are short, so a few serve a hundred pipelines, and a fleet stays within the server's limit.
const CONNECTIONS: usize = 8;

pub struct Pool {
    options: Arc<PostgresOptions>,
    permits: Semaphore,
    /// Each with whether it has seen the tables.
    idle: Mutex<Vec<(Connection, bool)>>,
    /// The last that was tried.
    address: Mutex<Option<String>>,
}

/// A connection in use. Unless it is released it closes, since it may be within a transaction.
pub struct Session<'a> {
    pool: &'a Pool,
    connection: Connection,
    has_tables: bool,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Pool {
    pub fn new(options: PostgresOptions) -> Self {
        Self {
            options: Arc::new(options),
            permits: Semaphore::new(CONNECTIONS),
            idle: Mutex::default(),
            address: Mutex::default(),
        }
    }

    /// Its name in an error.
    pub fn server(&self) -> String {
        match &*lock(&self.address) {
            Some(address) => format!("PostgreSQL at {address}"),
            None => "PostgreSQL".to_owned(),
        }
    }

    /// `None` if the tables have not been made.
    pub async fn existing(&self) -> Result<Option<Session<'_>>> {
        let mut session = self.session().await?;
        if session.has_tables || session.find_tables().await? {
            return Ok(Some(session));
        }
        session.release();
        Ok(None)
    }

    pub async fn creating(&self) -> Result<Session<'_>> {
        let mut session = self.session().await?;
        if !session.has_tables && !session.find_tables().await? {
            self.schema().create_tables(&session).await?;
            session.has_tables = true;
        }
        Ok(session)
    }

    pub async fn check(&self) -> Result<()> {
        let mut session = self.session().await?;
        session.find_tables().await?;
        session.release();
        Ok(())
    }

    /// After a failure: what broke one connection has most likely broken the others.
    pub fn discard_idle(&self) {
        lock(&self.idle).clear();
    }

    pub async fn close(&self) {
        let idle = std::mem::take(&mut *lock(&self.idle));
        let closing: Vec<_> = idle.into_iter().map(|(it, _)| it.close()).collect();
        join_all(closing).await;
    }

    async fn session(&self) -> Result<Session<'_>> {
        let permit = self.permits.acquire().await.ok();
        let (connection, has_tables) = match self.take_idle() {
            Some(idle) => idle,
            // Boxed, since it is rare and would make the future of every call large.
            None => (Box::pin(self.connect()).await?, false),
        };
        Ok(Session {
            pool: self,
            connection,
            has_tables,
            _permit: permit,
        })
    }

    fn take_idle(&self) -> Option<(Connection, bool)> {
        let mut idle = lock(&self.idle);
        idle.retain(|(connection, _)| !connection.is_closed());
        idle.pop()
    }

    async fn connect(&self) -> Result<Connection> {
        let options = Arc::clone(&self.options);
        let reading = tokio::task::spawn_blocking(move || Login::read(&options));
        let interrupted = |_| StoreError::retry("reading its secrets was interrupted");
        let login = reading.await.map_err(interrupted)??;
        *lock(&self.address) = Some(login.address.clone());
        let connection = Connection::open(login).await?;
        self.schema().enter(&connection).await?;
        Ok(connection)
    }

    fn schema(&self) -> Schema<'_> {
        Schema(self.options.schema.as_deref())
    }
}

impl Session<'_> {
    pub fn release(self) {
        lock(&self.pool.idle).push((self.connection, self.has_tables));
    }

    async fn find_tables(&mut self) -> Result<bool> {
        self.has_tables = self.pool.schema().has_tables(&self.connection).await?;
        Ok(self.has_tables)
    }
}

impl Deref for Session<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}
