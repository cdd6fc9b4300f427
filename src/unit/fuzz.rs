//! Unit objects: what `peek` prints, `publish` reads back.

use proptest::prelude::*;

use super::object::{self, BodyForm};
use super::{HeaderValue, Unit};
use crate::fuzz::{config, mutants};

const OBJECTS: &[&str] = &[
    r#"{"body":"text\n\u2028"}"#,
    r#"{"body":{"total":12.50},"key":"eu"}"#,
    r#"{"id":"orders:41","body_base64":"AP8=","offset":41,"timestamp":"2026-01-05T10:00:00Z"}"#,
    r#"{"body":"","headers":{"a":["x","y"],"b":{"base64":"AP8="},"c":[1,true,null],"d":{"e":0.5}}}"#,
];

fn line(unit: &Unit, form: BodyForm) -> Vec<u8> {
    let mut line = Vec::new();
    object::write(&mut line, unit, form, Some(0)).unwrap();
    line
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn an_object_is_refused_in_one_line_or_survives_being_printed(bytes in mutants(OBJECTS)) {
        match object::parse(&bytes) {
            Ok(unit) => prop_assert_eq!(object::parse(&line(&unit, BodyForm::Text)), Ok(unit)),
            Err(cause) => prop_assert!(!cause.contains(char::is_control), "{cause:?}"),
        }
    }

    #[test]
    fn any_finite_float_in_a_header_comes_back(number in prop::num::f64::NORMAL) {
        let unit = Unit::new("").with_header("n", HeaderValue::Float(number));
        prop_assert_eq!(object::parse(&line(&unit, BodyForm::Text)), Ok(unit));
    }

    #[test]
    fn any_body_key_and_text_header_make_one_line_and_come_back(
        body in prop_oneof![any::<Vec<u8>>(), "(?s).*[\r\n\u{2028}\u{2029}]?".prop_map(String::into_bytes)],
        (key, name, value) in ("(?s).{0,4}", "(?s).{0,4}", "(?s).{0,4}"),
        form in prop::sample::select(&[BodyForm::Text, BodyForm::Base64]),
    ) {
        let unit = Unit::new(body).with_key(key).with_header(name, value);
        let line = String::from_utf8(line(&unit, form)).unwrap();
        let breaks = ['\r', '\n', '\u{2028}', '\u{2029}'];
        prop_assert!(!line.contains(breaks));
        prop_assert_eq!(object::parse(line.as_bytes()), Ok(unit));
    }
}
