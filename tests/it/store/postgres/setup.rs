//! Logins, permissions, the tables and their format.

use std::sync::{Arc, Mutex};

use feedmill::Secret;
use feedmill::store::*;
use url::Url;

use super::{Schema, open};
use crate::store::client::*;
use crate::store::contract::race::race;
use crate::store::version_1;
use crate::support::postgres_url;

fn changed_url(change: impl FnOnce(&mut Url)) -> String {
    let mut url = Url::parse(&postgres_url()).unwrap();
    change(&mut url);
    url.into()
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn reads_create_nothing_and_later_find_what_another_worker_made() {
    let schema = Schema(format!("{}\"; --", Schema::new().0));
    let reader = Client::new(&schema.open());
    reader.store.check().await.unwrap();
    reader.screen(&["a"], &[1]).await;
    reader
        .store
        .sweep(&reader.scope, Sweep::Below(9))
        .await
        .unwrap();
    assert!(reader.keys().await.is_empty() && reader.units(None).await.is_empty());
    let find = "SELECT FROM pg_namespace WHERE nspname = $1::text::name";
    let admin = super::connect(&postgres_url()).await;
    assert!(admin.query(find, &[&schema.0]).await.unwrap().is_empty());

    Client::new(&schema.open()).park([append("a", [1])]).await;
    assert!(reader.screen(&["a"], &[]).await.lanes[0].is_some());
    assert_eq!(admin.query(find, &[&schema.0]).await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn workers_with_connections_of_their_own_start_together_and_race() {
    let schema = Schema::new();
    race(&[(); 4].map(|()| schema.open())).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_newer_format_is_refused_even_if_it_comes_later() {
    let schema = Schema::new();
    let mut client = Client::new(&schema.open());
    client.park([alone(1)]).await;
    schema.run("UPDATE feedmill_format SET version = 2").await;
    let words = "has format version 2";
    assert_error(&client.try_change(|_| ()).await.unwrap_err(), true, words);
    assert_error(&schema.open().check().await.unwrap_err(), true, words);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn version_1_is_read() {
    let schema = Schema::new();
    let dump = std::fs::read_to_string(format!("{}/store-postgres.sql", version_1::FIXTURES));
    let script = format!(r#"CREATE SCHEMA "{}"; {}"#, schema.0, dump.unwrap());
    schema.run(&script).await;
    version_1::assert_readable(schema.open()).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_wrong_login_is_fatal_and_shows_no_secret() {
    let wrong_password = changed_url(|url| url.set_password(Some("hunter2")).unwrap());
    for (url, words) in [
        (wrong_password.clone(), "refused the login"),
        (
            changed_url(|url| url.set_password(None).unwrap()),
            "asks for a password",
        ),
        (
            changed_url(|url| url.set_path("missing")),
            "lacks the database",
        ),
        (
            changed_url(|url| url.set_query(Some("hunter2=1"))),
            "a parameter",
        ),
        (
            wrong_password.replace("hunter2", "a@hunter2"),
            "percent-encode",
        ),
    ] {
        let options = PostgresOptions::new(url);
        let error = open(options.clone()).check().await.unwrap_err();
        assert_error(&error, true, words);
        let shown = format!("{error} {error:?} {options:?}");
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn the_password_is_read_again_for_each_connection() {
    let mut right = String::new();
    let url = changed_url(|url| {
        right = url.password().unwrap().to_owned();
        url.set_password(Some("replaced")).unwrap();
    });
    let current = Arc::new(Mutex::new("old".to_owned()));
    let shared = Arc::clone(&current);
    let mut options = PostgresOptions::new(url);
    options.password = Some(Secret::rotating(move || Ok(shared.lock().unwrap().clone())));
    let store = open(options);
    store.check().await.unwrap_err();
    *current.lock().unwrap() = right;
    store.check().await.unwrap();
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_user_needs_only_the_documented_permissions() {
    let schema = Schema::new();
    let name = &schema.0;
    let url = changed_url(|url| {
        url.set_username(name).unwrap();
        url.set_password(Some("testing")).unwrap();
    });
    schema
        .run(&format!(r#"CREATE ROLE "{name}" LOGIN PASSWORD 'testing'"#))
        .await;
    let mut user = Client::new(&schema.open_at(&url));
    assert_error(
        &user.try_change(|_| ()).await.unwrap_err(),
        true,
        "refused a permission",
    );

    // Tables that the user may not read are no empty store.
    Client::new(&schema.open()).park([append("a", [1])]).await;
    let error = user.store.counts(&user.scope).await.unwrap_err();
    assert_error(&error, true, "refused a permission");

    let grants = format!(
        r#"GRANT USAGE ON SCHEMA "{name}" TO "{name}";
           GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "{name}" TO "{name}""#
    );
    schema.run(&grants).await;
    user.scope.feed = "new".into();
    let done = user.park_leased(append("a", [1])).await;
    assert_eq!(user.change(|it| it.done = done).await.counts.units, 0);

    // With no `schema`, the search path begins with the one that has the user's name.
    let mut unnamed = Client::new(&open(PostgresOptions::new(url)));
    assert_eq!(heads(&unnamed.claim(Which::Due).await), [[1]]);
}
