//! `json`: the elements of one array.

use super::{assert_refused, assert_same, utf16};

#[tokio::test]
async fn elements_keep_their_digits_and_key_order_however_the_array_was_saved() {
    let compact = r#"[{"z":1.10,"a":["é \" \\",12345678901234567890123]},"two\nlines",null,7]"#;
    let spread = compact.replace(',', " ,\r\n\t").replace(':', ": ");
    let saved = [
        ("compact", compact.into()),
        ("spread", format!("\n {spread}\n\n").into()),
        ("mark", format!("\u{feff}{compact}").into()),
        ("utf16", utf16(&format!("\u{feff}{spread}"))),
    ];
    let first = r#"{"z":1.10,"a":["é \" \\",12345678901234567890123]}"#;
    assert_same("json", &saved, &[first, "two\nlines", "null", "7"]).await;
}

#[tokio::test]
async fn an_element_may_be_nested_to_any_depth() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    assert_same("json", &[("deep", format!("[{deep}]").into())], &[&deep]).await;
}

#[tokio::test]
async fn what_is_not_one_whole_array_is_refused_with_its_cause_and_line() {
    let cases: &[(&[u8], &str)] = &[
        (b"", "the input is empty"),
        (
            b"[1,\n{\"secret\":",
            "line 2: the input ends before its array does",
        ),
        (
            b"[1,\n2,\n]",
            "line 3: it is not valid JSON at column 1: trailing comma",
        ),
        (b"[1,\n\nsecret]", "line 3: it is not valid JSON"),
        (
            b"[1]\n[2]\n",
            "line 2: more follows the end of the array; `--format lines`",
        ),
        (
            b"{\"secret\":[1]}",
            "line 1: it is a JSON object, not an array",
        ),
        (b"\"secret\"", "it is not a JSON array"),
        (b"// note\n[1]", "line 1: it is a comment"),
        (b"[1,\n\"Z\xfcrich\"]", "line 2: it is not UTF-8"),
        (
            b"[1\n,\n\"\\ud800\"]",
            "line 3, element 2: the string has half of a surrogate pair",
        ),
    ];
    assert_refused("json", cases).await;
}

#[tokio::test]
async fn an_element_past_64_mib_is_refused_with_its_line() {
    let array = format!("[1,\n\"{}\"]", "x".repeat(64 << 20));
    let words = "line 2: an element is longer than the limit of 64 MiB";
    assert_refused("json", &[(array.as_bytes(), words)]).await;
}
