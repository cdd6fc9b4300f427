//! The SQL of the values that `dedupe` has seen.

use std::time::Duration;

use super::connection::Query;
use crate::store::record::Scope;
use crate::store::seen::{Digest, Sightings};
use crate::store::sql::rows::{Time, before, signed};

/// A call removes up to this many expired values beyond twice those that it records.
const LEAST_REMOVED: usize = 1000;

/// Its rows are the places, from 1, of the digests that have succeeded within the window.
pub fn find(scope: &Scope, asked: &[Digest], window: Duration) -> Query {
    let sql = "
        SELECT place FROM feedmill_scopes s, unnest($3::bytea[]) WITH ORDINALITY AS asked (wanted, place),
        LATERAL (SELECT succeeded FROM feedmill_seen WHERE scope = s.scope AND digest = wanted OFFSET 0) found
        WHERE feed = $1 AND durable = $2
            AND succeeded > (extract(epoch FROM statement_timestamp()) * 1000000)::int8 - $4";
    (Query::new(sql)
        .with(scope.feed.clone())
        .with(scope.durable.clone()))
    .column(asked, |digest| digest.to_vec())
    .with(signed(window.as_micros()))
}

/// They need the scope's lock, without which two workers could deadlock over their rows.
pub fn record(scope: i64, now: Time, request: &Sightings) -> [Query; 2] {
    let mut digests = request.succeeded.clone();
    digests.sort_unstable();
    digests.dedup();
    let remove = "
        DELETE FROM feedmill_seen WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM feedmill_seen WHERE scope + 0 = $1 AND succeeded <= $2 ORDER BY succeeded LIMIT $3))";
    let add = "
        INSERT INTO feedmill_seen SELECT $1, $2, unnest($3::bytea[])
        ON CONFLICT (scope, digest) DO UPDATE SET succeeded = excluded.succeeded";
    let (expired, most) = (
        before(now, request.window),
        LEAST_REMOVED + 2 * digests.len(),
    );
    [
        Query::new(remove)
            .with(scope)
            .with(expired)
            .with(signed(most)),
        (Query::new(add).with(scope).with(now)).column(&digests, |digest| digest.to_vec()),
    ]
}

pub fn clear(scope: i64) -> Query {
    Query::new("DELETE FROM feedmill_seen WHERE scope = $1").with(scope)
}
