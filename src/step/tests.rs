use std::io::Write;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::{Conditions, Decoding, Program, StepInput, Stepped, Steps};
use crate::feed::Credit;
use crate::unit::{HeaderValue, Unit, UnitId};

const ROOM: Credit = Credit {
    units: 1000,
    bytes: 1 << 20,
};

fn input(unit: Unit) -> StepInput {
    StepInput {
        unit,
        has_passed: false,
    }
}

async fn one(steps: &Steps, unit: Unit) -> Stepped {
    steps.run("p", vec![input(unit)], ROOM).await.remove(0)
}

fn replaced(unit: Unit) -> Stepped {
    Stepped::Replaced {
        units: vec![unit],
        places: vec![0],
        filtered: 0,
    }
}

async fn reason(steps: &Steps, body: impl Into<bytes::Bytes>) -> String {
    match one(steps, Unit::new(body)).await {
        Stepped::Failed { reason, .. } => reason,
        other => panic!("{other:?}"),
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn layers_come_off_in_order_with_their_header() {
    let steps = Steps::new().decode([Decoding::Base64, Decoding::Gzip, Decoding::Zstd]);
    let packed = zstd::encode_all(&b"plain"[..], 0).unwrap();
    let members = [gzip(&packed[..5]), gzip(&packed[5..])].concat();
    let unit = Unit::new(BASE64_URL_SAFE_NO_PAD.encode(&members) + "\r\n");
    let stepped = one(&steps, unit.with_header("Content-Encoding", "gzip")).await;
    assert_eq!(stepped, replaced(Unit::new("plain")));

    assert_eq!(reason(&steps, "!").await, "decode: the body is not base64");
    for cut in [0, members.len() - 1] {
        let body = BASE64_URL_SAFE_NO_PAD.encode(&members[..cut]);
        assert_eq!(reason(&steps, body).await, "decode: the body is not gzip");
    }
}

#[tokio::test]
async fn a_decoded_body_is_at_most_64_mib() {
    let steps = Steps::new().decode([Decoding::Zstd]);
    let frame = zstd::encode_all(&vec![0; 1 << 20][..], 1).unwrap();
    let most = one(&steps, Unit::new(frame.repeat(64))).await;
    assert!(matches!(most, Stepped::Replaced { units, .. } if units[0].body.len() == 64 << 20));
    assert!(
        reason(&steps, frame.repeat(10_000))
            .await
            .contains("over 64 MiB")
    );
    assert!(
        reason(&steps, frame[..frame.len() - 1].to_vec())
            .await
            .contains("not zstd")
    );
}

#[tokio::test]
async fn an_sns_envelope_is_opened_and_any_other_body_passes() {
    let steps = Steps::new().decode([Decoding::Sns]);
    let envelope = r#"{"Type":"Notification","TopicArn":"arn:aws:sns:x:1:t","Message":"{\"a\":1}",
        "MessageAttributes":{"tenant":{"Type":"String","Value":"b"},"raw":{"Type":"Binary","Value":"AQI="},
        "feedmill-id":{"Type":"String","Value":"x"}}}"#;
    let unit = Unit::new(envelope)
        .with_header("tenant", "a")
        .with_header("own", "c");
    let opened = (Unit::new(r#"{"a":1}"#).with_header("own", "c"))
        .with_header("raw", HeaderValue::Bytes(vec![1, 2]))
        .with_header("tenant", "b");
    assert_eq!(one(&steps, unit).await, replaced(opened));
    for other in [
        "text",
        r#"{"Message":"x"}"#,
        r#"["Notification","arn","x",null]"#,
    ] {
        assert_eq!(one(&steps, Unit::new(other)).await, Stepped::Unchanged);
    }
}

#[tokio::test]
async fn outputs_are_numbered_before_the_filter_and_take_the_rest_from_their_source() {
    let steps = Steps::new()
        .transform(".[]")
        .unwrap()
        .filter(". != 2")
        .unwrap();
    let unit = |id: &str, body: &'static str| Unit {
        id: Some(UnitId::new(id)),
        offset: Some(4),
        ..Unit::new(body).with_key("k").with_header("h", "v")
    };
    let units = vec![unit("s#p.0", "a b"), unit("s#p.2", r#"{"c":3}"#)];
    let stepped = one(&steps, unit("s", r#"["a b", 2, {"c": 3}]"#)).await;
    let expected = Stepped::Replaced {
        units,
        places: vec![0, 2],
        filtered: 1,
    };
    assert_eq!(stepped, expected);
    assert_eq!(one(&steps, Unit::new("[]")).await, Stepped::Dropped(1));
    assert_eq!(one(&steps, Unit::new("[2,2]")).await, Stepped::Dropped(2));
}

#[tokio::test]
async fn a_filter_passes_a_unit_if_any_output_is_true() {
    let steps = Steps::new().filter(".[]").unwrap();
    for (body, passes) in [
        ("[0]", true),
        ("[null, 1]", true),
        ("[false, null]", false),
        ("[]", false),
    ] {
        let expected = if passes {
            Stepped::Unchanged
        } else {
            Stepped::Dropped(1)
        };
        assert_eq!(one(&steps, Unit::new(body)).await, expected, "{body}");
    }
    assert_eq!(reason(&steps, "1").await, "filter: the program failed");
}

#[tokio::test]
async fn endless_outputs_fail_their_unit() {
    let steps = Steps::new().timeout(std::time::Duration::from_secs(20));
    let many = steps.clone().transform("range(infinite)").unwrap();
    assert_eq!(
        reason(&many, "0").await,
        "transform: it gives over 100000 outputs"
    );
    let large = steps.transform(r#"repeat("x" * 1e7)"#).unwrap();
    assert_eq!(
        reason(&large, "0").await,
        "transform: its outputs come to over 64 MiB"
    );
}

#[tokio::test]
async fn a_run_stops_when_its_room_is_used() {
    let steps = Steps::new()
        .transform("range(.)")
        .unwrap()
        .on_calling_thread();
    let units = ["600", "0", "600", "1"].map(|it| input(Unit::new(it)));
    assert_eq!(steps.run("p", units.into(), ROOM).await.len(), 3);
}

#[tokio::test]
async fn a_letter_is_mended_into_exactly_one_and_passes_the_steps_only_once() {
    let steps = Steps::new().transform(". * 10").unwrap();
    let steps = steps.with_mend(Program::compile(".[]").ok());
    assert_eq!(
        one(&steps, Unit::new("[1]")).await,
        replaced(Unit::new("10"))
    );
    let passed = StepInput {
        unit: Unit::new("[1]"),
        has_passed: true,
    };
    assert_eq!(
        steps.run("p", vec![passed], ROOM).await,
        [replaced(Unit::new("1"))]
    );
    assert!(reason(&steps, "[]").await.ends_with("gave none"));
    assert!(reason(&steps, "[1,2]").await.ends_with("gave several"));
}

#[tokio::test]
async fn the_first_condition_that_holds_is_chosen() {
    let programs = [".a > 5", ".a > 1"].map(|it| Program::compile(it).unwrap());
    let units = [r#"{"a":9}"#, r#"{"a":2}"#, "text", "{}"].map(Unit::new);
    let chosen = Conditions::new(programs.into())
        .first_match(units.into())
        .await;
    let chosen = Vec::from_iter(chosen.into_iter().map(Result::ok));
    assert_eq!(chosen, [Some(Some(0)), Some(Some(1)), None, Some(None)]);
}
