//! What the stores of format 1 hold in `tests/fixtures/v1`, which every later feedmill must read.

use std::sync::Arc;

use feedmill::store::*;
use feedmill::{HeaderValue, Headers, Unit, UnitId};

use super::client::*;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1");

/// A unit with every part, and every type of header.
pub fn full_unit() -> ParkedUnit {
    let list = vec![HeaderValue::Null, HeaderValue::Bytes(vec![0, 255])];
    let table = Headers::from_iter([("list", HeaderValue::List(list))]);
    let mut unit = Unit::new(&b"\0\xff body"[..]).with_key("orders.ü");
    unit.headers = Headers::from_iter([
        ("twice", "text\0".into()),
        ("twice", i64::MIN.into()),
        ("bool", true.into()),
        ("float", HeaderValue::Float(0.1)),
        (
            "decimal",
            HeaderValue::Decimal {
                scale: 2,
                value: 1999,
            },
        ),
        ("time", HeaderValue::Time(u64::MAX)),
        ("table", HeaderValue::Table(table)),
    ]);
    unit.id = Some(UnitId::at(&"events".into(), 1));
    unit.offset = Some(1);
    unit.timestamp = "2026-01-02T03:04:05.123456789Z".parse().ok();
    unit.deliveries = Some(3);
    let history = History {
        attempts: 4,
        put_off: 5,
        batch_limit: 1,
        reason: "502 \0 ü".into(),
    };
    ParkedUnit {
        unit,
        history,
        waited: HOUR,
    }
}

/// The key `a` is paused for a century, with the offsets 1 and 2. The offset 0 is done. The offset 3 has no key,
/// and the offset 4 has a long one, leased by a worker that has died. The values 1 and 2 have been seen.
pub async fn assert_readable(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    store.check().await.unwrap();
    let long = "long".repeat(20);
    let reply = client.screen(&["a", &long], &[0]).await;
    assert!(reply.lanes.iter().all(Option::is_some));
    assert_eq!(reply.tombstones, [origin(0)]);
    assert_eq!((reply.counts.units, reply.counts.keys), (4, 2));

    let seen = client.seen([], [1, 2, 3], std::time::Duration::MAX).await;
    assert_eq!(seen, [true, true, false]);

    let due = client.claim(Which::Due).await;
    assert_eq!(heads(&due), [[3], [4]]);
    assert_eq!((&due[0].key, &due[1].key), (&None, &Some(key(&long))));
    client.park([append("a", [0, 5])]).await;
    let lane = client
        .claim(Which::Selected(Some(key("a"))))
        .await
        .remove(0);
    assert_eq!(offsets(&lane.head), [1, 2, 5]);
    let Wait {
        due,
        not_before,
        paused_for,
        ..
    } = lane.wait;
    assert_eq!(
        lane.wait,
        Wait {
            due,
            not_before,
            paused_for,
            ..paused("a")
        }
    );
    assert!(due > HOUR && not_before == due && paused_for > HOUR);
    let (found, expected) = (&lane.head.units[0].1, full_unit());
    assert_eq!(
        (&found.unit, &found.history),
        (&expected.unit, &expected.history)
    );
    assert!(found.waited > expected.waited);
}
