//! What is particular to the local store: its file, and its disk.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use feedmill::store::*;
use rusqlite::Connection;
use tempfile::tempdir;
use tokio::process::Command;

use super::client::*;
use super::contract::race::race;
use super::version_1;

const FILE: &str = "store.sqlite";

pub fn open(folder: &Path) -> Arc<dyn Store> {
    Arc::new(LocalStore::new(folder))
}

async fn read_everything(client: &Client) {
    client.store.check().await.unwrap();
    client.screen(&["a"], &[1]).await;
    client.seen([], [1], HOUR).await;
    client.counts().await;
    client.keys().await;
    client.units(None).await;
    for which in [Sweep::Below(1), Sweep::OlderThan(HOUR)] {
        client.store.sweep(&client.scope, which).await.unwrap();
    }
}

#[tokio::test]
async fn reads_create_nothing() {
    let folder = tempdir().unwrap();
    let state = folder.path().join("state");
    read_everything(&Client::new(&open(&state))).await;
    assert!(!state.exists());
}

#[tokio::test]
async fn reads_go_on_while_another_process_has_the_lock_and_a_write_waits() {
    let folder = tempdir().unwrap();
    let store = open(folder.path());
    let (mut writer, reader) = (Client::new(&store), Client::new(&store));
    writer.park([append("a", [1])]).await;
    let other = Connection::open(folder.path().join(FILE)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    tokio::join!(writer.park([append("a", [2])]), async {
        read_everything(&reader).await;
        other.execute_batch("COMMIT").unwrap();
    });
    assert_eq!(reader.listed(None).await, [1, 2]);
}

#[tokio::test]
async fn workers_with_connections_of_their_own_start_together_and_race() {
    let folder = tempdir().unwrap();
    race(&[(); 3].map(|()| open(folder.path()))).await;
}

#[tokio::test]
async fn a_newer_format_is_refused_even_if_it_comes_later() {
    let folder = tempdir().unwrap();
    let mut client = Client::new(&open(folder.path()));
    client.park([alone(1)]).await;
    let newer = Connection::open(folder.path().join(FILE)).unwrap();
    newer.execute_batch("PRAGMA user_version = 2").unwrap();
    let words = "store.sqlite has format version 2";
    assert_error(&client.try_change(|_| ()).await.unwrap_err(), true, words);
    assert_error(&open(folder.path()).check().await.unwrap_err(), true, words);
}

#[tokio::test]
async fn a_damaged_file_is_never_taken_for_an_empty_store() {
    for content in ["", "not a database, but long enough to be taken for one"] {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join(FILE), content).unwrap();
        let client = Client::new(&open(folder.path()));
        let error = client.store.counts(&client.scope).await.unwrap_err();
        assert_error(&error, true, "store.sqlite is damaged");
    }
}

#[tokio::test]
async fn a_state_directory_that_cannot_be_used_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut client = Client::new(&open(file.path()));
    let error = client.try_change(|_| ()).await.unwrap_err();
    assert_error(&error, true, "check `state_dir`");
}

#[tokio::test]
async fn a_drained_store_gives_its_space_back() {
    let folder = tempdir().unwrap();
    let mut client = Client::new(&open(folder.path()));
    let size = || fs::metadata(folder.path().join(FILE)).unwrap().len();
    let done = client.park_leased(append("a", 0..12_000)).await;
    assert!(size() > 3 << 20, "{}", size());
    client.change(|it| it.done = done).await;
    assert!(size() < 1 << 20, "{}", size());
}

#[tokio::test]
async fn processes_share_seen_values_as_they_leave_the_journal_and_expire() {
    const BATCH: u128 = 20_000;
    let folder = tempdir().unwrap();
    let [first, second] = [(); 2].map(|()| Client::new(&open(folder.path())));
    for (round, client) in (0..8).zip([&first, &second].iter().cycle()) {
        let (from, to) = (round * BATCH, (round + 1) * BATCH);
        let earlier = client.seen(from..to, (0..from).step_by(97), HOUR).await;
        assert!(earlier.iter().all(|it| *it));
    }
    let file = Connection::open(folder.path().join(FILE)).unwrap();
    let number = |sql| file.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
    let in_table = || number("SELECT count(*) FROM seen");
    let in_journal = || number("SELECT sum(length(digests)) / 16 FROM seen_journal");
    assert!(in_table() > 20_000 && in_table() + in_journal() == 160_000);
    for client in [&first, &second] {
        let seen = client.seen([], (0..9 * BATCH).step_by(100), HOUR).await;
        assert_eq!(seen, [&[true; 1600][..], &[false; 200]].concat());
    }

    for _ in 0..20 {
        first.seen(0..1000, [], Duration::ZERO).await;
    }
    assert_eq!((in_table(), in_journal() <= 2000), (0, true));
    assert_eq!(second.seen([], [1], HOUR).await, [true]);
    first.store.clear_seen(&first.scope).await.unwrap();
    assert_eq!(second.seen([], [1], HOUR).await, [false]);
}

#[tokio::test]
async fn version_1_is_read() {
    let folder = tempdir().unwrap();
    let fixture = Path::new(version_1::FIXTURES).join(FILE);
    fs::copy(fixture, folder.path().join(FILE)).unwrap();
    version_1::assert_readable(open(folder.path())).await;
}

/// It runs itself again, in a namespace that has a small disk.
#[tokio::test]
async fn a_full_disk_refuses_more_and_can_be_drained() {
    const DISK: &str = "FEEDMILL_TEST_SMALL_DISK";
    if let Some(disk) = std::env::var_os(DISK) {
        return fill_and_drain(Path::new(&disk)).await;
    }
    let folder = tempdir().unwrap();
    let mount = format!(r#"mount -t tmpfs -o size=16m none "${DISK}" && exec "$@""#);
    let output = Command::new("unshare")
        .args(["--map-root-user", "--mount", "sh", "-c", &mount, "sh"])
        .arg(std::env::current_exe().unwrap())
        .arg("store::local::a_full_disk_refuses_more_and_can_be_drained")
        .env(DISK, folder.path())
        .output();
    let output = output.await.unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(text.contains("ok. 1 passed"), "{text}");
}

async fn fill_and_drain(disk: &Path) {
    let mut client = Client::new(&open(disk));
    let mut stored = 0;
    let error = loop {
        let more = vec![append("a", stored..stored + 1000)];
        match client.try_change(|it| it.appends = more).await {
            Ok(_) => stored += 1000,
            Err(error) => break error,
        }
    };
    assert_error(&error, false, "too full to park more");
    assert!(stored > 10_000, "{stored}");

    // Something else takes what the store left.
    fs::write(disk.join("other"), vec![0; 16 << 20]).unwrap_err();
    let error = client.try_change(|it| it.claim = claim(Which::Due)).await;
    assert_error(&error.unwrap_err(), false, "is full");
    fs::remove_file(disk.join("other")).unwrap();

    let lane = client.claim(Which::Due).await.remove(0);
    assert_eq!(offsets(&lane.head), (0..stored).collect::<Vec<_>>());
    client
        .change(|it| it.done = places(lane.lane, &lane.head))
        .await;
    client.park([append("a", stored..stored + 1000)]).await;
}
