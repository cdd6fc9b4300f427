use std::fs;

use percent_encoding::percent_decode_str;
use url::Url;

use super::*;

fn parse_in(folder: &Path, text: &str, value: &str) -> Result<Template, Vec<String>> {
    let env = |name: &str| match name {
        "V" => Some(value.into()),
        "EMPTY" => Some("".into()),
        _ => None,
    };
    Template::parse(text, &env, folder)
}

fn parse(text: &str, value: &str) -> Result<Template, Vec<String>> {
    parse_in(Path::new("/nonexistent"), text, value)
}

fn awkward(random: &mut fastrand::Rng) -> String {
    const PIECES: [&str; 24] = [
        "$", "${", "$${", "{", "}", "}", ":", ":-", "file:", "V", "${V}", "${U:-", "@", "/", "#",
        "?", "%", "%41", "\"", "'", "\\", "\n", " ", "é",
    ];
    (0..random.usize(..12))
        .map(|_| PIECES[random.usize(..PIECES.len())])
        .collect()
}

#[test]
fn each_form_is_replaced() {
    for (text, expected) in [
        ("a${V}b${V}", "axbx"),
        ("${V:-d}", "x"),
        ("${U:-d:-/ e}", "d:-/ e"),
        ("${EMPTY:-d}", "d"),
        ("${EMPTY}${U:-}", ""),
        ("${U:-<${V}>}", "<x>"),
        ("${V:-${U}${file:missing}}", "x"),
        ("$${V} $V $$ } $", "${V} $V $$ } $"),
    ] {
        assert_eq!(
            parse(text, "x").unwrap().render().unwrap(),
            expected,
            "{text}"
        );
    }
}

#[test]
fn every_unset_variable_is_named_and_malformed_text_is_refused() {
    assert_eq!(
        parse("${A}${B}", "").unwrap_err(),
        ["the variable `A` is not set", "the variable `B` is not set"]
    );
    for text in [
        "${",
        "${}",
        "${V",
        "${V:x}",
        "${V x}",
        "${U:-",
        "${file:}",
        &"${U:-".repeat(100_000),
    ] {
        assert!(parse(text, "x").is_err(), "{text}");
    }
}

#[test]
fn a_secret_file_is_read_again_each_time_less_one_line_break() {
    let folder = tempfile::tempdir().unwrap();
    let template = parse_in(folder.path(), "${file:${V}.txt}", "key").unwrap();
    assert!(template.variables.is_empty(), "a path is no secret");
    let secret = template.secret();
    assert!(secret.expose().unwrap_err().to_string().contains("key.txt"));
    for (content, expected) in [
        ("one\n", "one"),
        ("\u{feff}two\r\n", "two"),
        (" a\n${V}\n\n", " a\n${V}\n"),
    ] {
        fs::write(folder.path().join("key.txt"), content).unwrap();
        assert_eq!(secret.expose().unwrap(), expected);
    }
}

#[test]
fn only_the_login_of_a_url_is_encoded() {
    for (text, value, expected) in [
        ("${V}", "amqp://u:p@h/%2f", "amqp://u:p@h/%2f"),
        ("${U:-amqp://u:p@h}/v", "", "amqp://u:p@h/v"),
        ("${V}://u:p@h", "a+b", "a+b://u:p@h"),
        ("amqp://u:p@${V}/v", "h:1", "amqp://u:p@h:1/v"),
        ("http://${V}/a@b", "h:1", "http://h:1/a@b"),
        ("http://h/${V}@b", "a/b", "http://h/a/b@b"),
        ("nats://${V}@h", "a:b", "nats://a%3Ab@h"),
    ] {
        assert_eq!(
            parse(text, value).unwrap().into_url().render().unwrap(),
            expected
        );
    }
}

#[test]
fn any_value_arrives_exactly_and_cannot_change_a_urls_shape() {
    for seed in 0..5_000 {
        let value = awkward(&mut fastrand::Rng::with_seed(seed));
        assert_eq!(
            parse("<${V}>", &value).unwrap().render().unwrap(),
            format!("<{value}>"),
            "seed {seed}"
        );
        let url = parse("amqp://u${V}:p${V}@host:1/v", &value)
            .unwrap()
            .into_url();
        let url = Url::parse(&url.render().unwrap()).unwrap();
        let decoded = |text| percent_decode_str(text).decode_utf8().unwrap().into_owned();
        assert_eq!(decoded(url.username()), format!("u{value}"), "seed {seed}");
        assert_eq!(
            decoded(url.password().unwrap()),
            format!("p{value}"),
            "seed {seed}"
        );
        assert_eq!(
            (url.host_str(), url.port(), url.path()),
            (Some("host"), Some(1), "/v"),
            "seed {seed}"
        );
    }
}

#[test]
fn any_text_can_be_escaped_and_no_error_shows_a_value() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..20_000 {
        let text = awkward(&mut fastrand::Rng::with_seed(seed));
        let escaped = parse(&text.replace("${", "$${"), "").unwrap();
        assert_eq!(escaped.render().unwrap(), text, "seed {seed}");
        match parse(&text, "hunter2") {
            Ok(_) => accepted += 1,
            Err(problems) => {
                // A value that went into a file's path is shown with the path.
                assert!(
                    text.contains("${file:") || !problems.concat().contains("hunter2"),
                    "seed {seed}"
                );
                refused += 1;
            }
        }
    }
    assert!(accepted > 1_000 && refused > 1_000);
}
