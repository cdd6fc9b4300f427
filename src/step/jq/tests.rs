use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::Program;
use super::read::read;
use super::write::to_json;
use crate::fuzz::{self, config, mutants};
use crate::step::failure::StepFailure;
use crate::step::meter::{Allowance, within};
use crate::step::thread::{self, STACK_LIMIT};
use crate::unit::{Unit, UnitId};

const ALLOWANCE: Allowance = Allowance {
    time: Duration::from_secs(20),
    stack: STACK_LIMIT,
};

fn outputs(program: &Program, unit: &Unit, allowance: Allowance) -> Result<String, StepFailure> {
    let bodies = within(allowance, || {
        program.bodies(unit).collect::<Result<Vec<_>, _>>()
    })?;
    Ok(String::from_utf8_lossy(&bodies.join(&b' ')).into_owned())
}

fn run_for(time: Duration, source: &str, body: &str) -> Result<String, StepFailure> {
    let (program, unit) = (
        Program::compile(source).unwrap(),
        Unit::new(body.to_owned()),
    );
    let work = move || outputs(&program, &unit, Allowance { time, ..ALLOWANCE });
    thread::builder().spawn(work).unwrap().join().unwrap()
}

fn run(source: &str, body: &str) -> Result<String, StepFailure> {
    run_for(ALLOWANCE.time, source, body)
}

const ORDER: &str = r#"{"id":7,"price":19.90,"tags":["a","b","c"],"who":{"name":"Zoë","n":null}}"#;

/// Each line is a program and what jq gives for it on [`ORDER`].
const AS_IN_JQ: &str = r#"
.id, .who.name, .missing.x, .tags[-1], .tags[9], .tags[1.0] => 7 Zoë null c null b
.tags[1:], .who.name[1:], .who.name[-1:], .missing[1:], .tags[2:1] => ["b","c"] oë ë null []
.id + 1, .id / 2, 8 / 2, .id % 4, -.id, .price * 10, 1e3 => 8 3.5 4 3 -7 199 1000
"a" + "b", "ab" * 2, "a,b," / ",", "éa" / "", .tags - ["b"], null + 1 => ab abab ["a","b",""] ["é","a"] ["a","c"] 1
{a:{b:1,c:2}} * {a:{b:3}}, {a:1,b:2} + {a:3} => {"a":{"b":3,"c":2}} {"a":3,"b":2}
{} | .a.b[2] = 1, del(.x.y), (.n += 1) => {"a":{"b":[null,null,1]}} {} {"n":1}
del(.id, .tags[0], .who) => {"price":19.90,"tags":["b","c"]}
.tags | (.[1:] = ["x"]), map_values(. + "!"), del(.[0,1]), del(.[:2]) => ["a","x"] ["a!","b!","c!"] ["c"] ["c"]
[paths] | length, .[3] => 9 ["tags",0]
.who | to_entries[0], with_entries(select(.value)), keys => {"key":"name","value":"Zoë"} {"name":"Zoë"} ["n","name"]
[{Key:"a",Value:1}] | from_entries => {"a":1}
[{}, [], "a", 1.5, 1, true, false, null] | sort, map(type)[:4] => [null,false,true,1,1.5,"a",[],{}] ["object","array","string","number"]
[{a:2},{a:1},{a:2}] | unique, (group_by(.a) | map(length)), max_by(.a) => [{"a":1},{"a":2}] [1,2] {"a":2}
.price == 19.9, {a:1,b:2} == {b:2,a:1}, (.price | floor), (-3, .who.name | length) => true true 19 3 3
has("id"), (.tags | has(3)), contains({tags:["a"]}), (.id | IN(1, 7)) => true false true true
("éa,a" | indices("a")), (.tags | index("b"), bsearch("c")) => [1,3] 1 2
"007", " 1.50", "1e2" | tonumber + 0 => 7 1.5 100
"[1,{\"a\":2}]" | fromjson | .[1].a, tojson => 2 [1,{"a":2}]
[1, null, "a\"b", "c\td"] | join("-")[:4], @csv[:9], @tsv => 1--a 1,,"a""b" 1		a"b	c\td
"é1b22" | test("B"; "i"), [scan("[0-9]+")], gsub("(?<n>[0-9])"; "<\(.n)>"), [splits("[0-9]+")] => true ["1","22"] é<1>b<2><2> ["é","b",""]
"é1b22" | [match("[0-9]+"; "g").offset], capture("(?<x>[a-z])") => [1,3] {"x":"b"}
.who.name | @base64, (@base64 | @base64d), @uri, ascii_upcase => Wm/Dqw== Zoë Zo%C3%AB ZOë
"YQ", "YWI", "YWJj", "YQ==" | @base64d => a ab abc a
.who | [leaf_paths] => [["name"]]
0 | todate, ("2026-01-05T10:00:00Z" | fromdate) => 1970-01-01T00:00:00Z 1767607200
[nan, infinite, "\u0001"] => [null,1.7976931348623157e+308,"\u0001"]
def twice(f): f | f; def down(f): if . > 0 then f | down(f) end; .id | twice(. + 1), down(. - 1) => 9 0
(try error("x") catch .), (.id | debug | stderr), halt, 3 => x 7
reduce range(20000) as $i ([]; . + [$i]) | length => 20000
"#;

#[test]
fn programs_give_what_jq_gives() {
    for line in AS_IN_JQ.trim().lines() {
        let (source, expected) = line.split_once(" => ").unwrap();
        assert_eq!(run(source, ORDER).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn contains_refuses_another_type_and_does_not_answer_false() {
    let failure = run(r#".tags | contains("a")"#, ORDER).unwrap_err();
    assert_eq!(
        failure.detail.unwrap(),
        r#"["a","b","c"] cannot contain "a""#
    );
    assert_eq!(run(r#"[1, "a"] | contains(["a"])"#, "0").unwrap(), "true");
}

#[test]
fn a_division_by_zero_fails_and_gives_no_number() {
    for source in ["1 / .", "0 / .", "1 % ."] {
        for zero in ["0", "0.0", "-0"] {
            let detail = run(source, zero).unwrap_err().detail.unwrap();
            assert!(detail.starts_with("cannot calculate"), "{detail}");
        }
    }
    assert_eq!(
        run("(nan | isnan), (-infinite | isinfinite)", "0").unwrap(),
        "true true"
    );
}

#[test]
fn numbers_that_are_only_passed_on_keep_their_digits() {
    let body = "[12345678901234567890123,19.90,1e400,-0]";
    assert_eq!(run(".", body).unwrap(), body);
    assert_eq!(run(".[0] + 1", body).unwrap(), "12345678901234567890124");
}

#[test]
fn a_body_that_is_not_json_is_a_string() {
    for body in ["a b", "", "NaN", "{1:2}", "[1] # no", "1 2", "01", "\"\n\""] {
        assert_eq!(
            run("[type], .", body).unwrap(),
            format!(r#"["string"] {body}"#)
        );
    }
    assert_eq!(
        run(".", r#"["\ud83d\ude00\ud83d\u0041"]"#).unwrap(),
        "[\"😀\u{fffd}A\"]"
    );
}

#[test]
fn a_program_sees_the_id_the_key_and_the_headers() {
    let program = Program::compile("[$id, $key, $headers]").unwrap();
    let mut unit = Unit::new("1").with_key("k").with_header("n", 2);
    unit.id = Some(UnitId::new("a:1"));
    let seen = |unit| outputs(&program, unit, ALLOWANCE).unwrap();
    assert_eq!(seen(&unit), r#"["a:1","k",{"n":2}]"#);
    assert_eq!(seen(&Unit::new("1")), "[null,null,{}]");
}

#[test]
fn an_error_quotes_the_unit_only_in_its_detail() {
    let failure = run(".a.b", r#"{"a":"private"}"#).unwrap_err();
    assert_eq!(failure.reason, "the program failed");
    assert_eq!(
        failure.detail.unwrap(),
        r#"cannot index "private" with "b""#
    );
    let detail = |source| run(source, "1").unwrap_err().detail.unwrap();
    assert!(detail("{(.): 2}").contains("the key of an object"));
    assert_eq!(detail(r#""x" * 9999 | error"#).len(), 500);
}

#[test]
fn a_program_that_does_not_compile_is_told_where() {
    for (source, expected) in [
        (
            ".a |\n  .b | selct(.c)",
            "line 2, column 8 of the program: there is no function `selct`",
        ),
        (
            ".a == ",
            "column 7 of the program: expected term, but the program ends",
        ),
        ("{a: 1", "expected closing brace"),
        (".a == 'b'", "column 7 of the program: unexpected `'b'`"),
        ("$nope", "no variable `$nope`"),
        ("env.HOME", "cannot read the environment"),
        ("$ENV", "cannot read the environment"),
        ("[inputs]", "one unit at a time"),
        (r#"import "x" as $x; $x"#, "column 8"),
        (r#"include "x"; ."#, "column 9"),
        (&"(".repeat(16 << 10), "expected closing parenthesis"),
        (&"-".repeat(16 << 10), "expected term"),
        (&"1,".repeat(9 << 10), "over 16 KiB"),
    ] {
        let error = Program::compile(source).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_program_that_never_ends_is_stopped_and_cannot_catch_that() {
    const SHARED: &str = "reduce range(64) as $i (0; [., .])";
    for source in [
        "def f: f; f",
        "def f: try (def g: g; g) catch f; f",
        "last(range(1e18))",
        "[range(1e9)]",
        "[0, 0] | sort_by(repeat(1))",
        "def f: f, 1; f",
        "2 | until(false; . * .)",
        &format!("{SHARED} | . == ."),
        &format!("{SHARED} | [., .] | sort"),
        &format!("{SHARED} | contains(.)"),
        &format!("{SHARED} | tojson"),
        &format!("{SHARED} | last(..)"),
        "reduce range(64) as $i ({}; {a: ., b: .}) | . * .",
        r#""a" * 1e5 | gsub("a"; "b") | repeat(empty)"#,
    ] {
        let failure = run_for(Duration::from_millis(20), source, "0").unwrap_err();
        assert_eq!(failure.reason, "it ran for over 20ms", "{source}");
    }
}

#[test]
fn a_program_that_grows_is_stopped_at_a_limit() {
    let deep = "[".repeat(100_000);
    for (source, body, expected) in [
        (r#""x" * ."#, "1e10", "a string is over 64 MiB"),
        (
            r#"reduce range(.) as $i ("x"; . + .)"#,
            "64",
            "a string is over 64 MiB",
        ),
        (r#"[range(.) | "x" * 1e7]"#, "1e9", "over 256 MiB of memory"),
        (". as $n | [] | .[$n] = 1", "1e15", "over 256 MiB of memory"),
        ("def f: 1 + f; f", "0", "recurses too deeply"),
        ("def f(g): f(g + 1); f(0)", "0", "recurses too deeply"),
        ("def f: f; f |= 1", "0", "recurses too deeply"),
        (
            "null | path(reduce range(20000) as $i (.; .a))",
            "0",
            "a path is too long",
        ),
        ("reduce range(.) as $i (0; [.])", "1e9", "nested over 512"),
        (
            "reduce range(.) as $i ({}; .a = .)",
            "1e9",
            "nested over 512",
        ),
        ("1", &deep, "nested over 512"),
        (".a", &format!(r#"{{"b":{deep}"#), "nested over 512"),
        (
            "try fromjson catch 1",
            &format!("{deep:?}"),
            "nested over 512",
        ),
    ] {
        let reason = run(source, body).unwrap_err().reason;
        assert!(reason.contains(expected), "{source}: {reason}");
    }
    let deepest = format!("{}{}", "[".repeat(512), "]".repeat(512));
    assert_eq!(run("walk(.)", &deepest).unwrap(), deepest);
}

#[test]
fn memory_that_is_given_back_can_be_used_again() {
    let source = r#"reduce range(40) as $i (0; . + ("x" * 1e7 | utf8bytelength))"#;
    assert_eq!(run(source, "0").unwrap(), "400000000");
}

#[test]
fn the_usual_filters_read_only_their_fields() {
    let is_partial = |source| Program::compile(source).unwrap().reading_all().is_some();
    assert!(is_partial(
        r#".status == "paid" and (.who.name | test("a"))"#
    ));
    assert!(is_partial(r#"select(has("a")) | {a, b: .c[0], $id}"#));
    assert!(!is_partial("select(.a)"));
}

const BODIES: &[&str] = &[
    r#"{"a":{"a":1,"b":"a"},"b":"c","c":[1.50,{"d":null},"\u00e9\n"],"\u0061":{"b":true}}"#,
    r#"{"a":false, "b":-2e3, "c":{}, "d":"b"}"#,
    r#"[{"a":1},[true,"\ud83d\ude00"]]"#,
];

/// Programs on both sides of the line between what reads some fields and what reads more.
fn programs() -> impl Strategy<Value = String> {
    const LEAVES: &str = r#". .a .b .c? .a.b ."\u0061" .["b"] .[]? .. "a" 0 null empty not length keys has("d") {a} {"c"}"#;
    const FORMS: &str = r#"X|Y;X,Y;X//Y;X==Y;X+Y;X and Y;[X];{k:X};{(X):Y};{"\(X)"};"\(X)";X[Y];X.a;X[Y:];select(X);select(X)|Y;has(X);-X;X?;try X catch Y;if X then Y end;if X then Y else .d end;X as $x|[$x,Y];X as {a:$x}|$x;X|=Y;error(X)"#;
    let leaves = select(Vec::from_iter(LEAVES.split(' '))).prop_map(String::from);
    leaves.prop_recursive(3, 8, 2, |inner| {
        let form = select(Vec::from_iter(FORMS.split(';')));
        (form, inner.clone(), inner).prop_map(|(form, x, y)| {
            form.replace('X', &format!("({x})"))
                .replace('Y', &format!("({y})"))
        })
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn reading_some_fields_gives_what_reading_all_gives(source in programs(), mutant in mutants(BODIES)) {
        let partial = Program::compile(&source).unwrap();
        let Some(whole) = partial.reading_all() else { return Ok(()) };
        for body in BODIES.iter().map(|it| Vec::from(*it)).chain([mutant]) {
            let unit = Unit::new(body);
            prop_assert_eq!(outputs(&partial, &unit, ALLOWANCE), outputs(&whole, &unit, ALLOWANCE));
        }
    }

    #[test]
    fn json_is_read_as_a_general_parser_reads_it(body in mutants(BODIES)) {
        let rewritten = |only| within(ALLOWANCE, || Ok(read(&body, only).map(|it| to_json(&it)))).unwrap();
        let (whole, skipped) = (rewritten(None), rewritten(Some(&[])));
        prop_assert_eq!(whole.is_some(), skipped.is_some());
        // Unlike serde_json's values, ours take any bytes in a string, half a surrogate pair and any exponent.
        let text = String::from_utf8_lossy(&body);
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text.trim_start_matches('\u{feff}')).is_ok();
        prop_assert_eq!(whole.is_some(), is_json);
        if let Some(expected) = fuzz::json(&body) {
            prop_assert_eq!(whole.and_then(|it| fuzz::json(&it)), Some(expected));
        }
    }
}
