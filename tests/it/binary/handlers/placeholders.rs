//! `template = true` on `exec`: what each placeholder stands for, and where none may be.

use std::fs;

use super::job::{Job, assert_says};

fn job(command: &[&str], keys: &str) -> Job {
    let command = serde_json::to_string(command).unwrap();
    Job::new(&format!("kind = 'exec', command = {command}{keys}"), "")
}

fn templated(command: &[&str]) -> Job {
    job(command, ", template = true")
}

#[tokio::test]
async fn the_parts_of_a_path_are_those_of_gnu_parallel() {
    let job = templated(&[
        "printf",
        "%s|%s|%s|%s|%s\n",
        "<{}>",
        "{.}",
        "{/}",
        "{//}",
        "{/.}",
    ]);
    job.publish(["a b/c.tar.gz", "a.d/c", "c.txt", "/c", "a//b/"])
        .await;
    assert_eq!(
        Vec::from_iter(job.ends(0).await.stdout.lines()),
        [
            "<a b/c.tar.gz>|a b/c.tar|c.tar.gz|a b|c.tar",
            "<a.d/c>|a.d/c|c|a.d|c",
            "<c.txt>|c|c.txt|.|c",
            "</c>|/c|c|/|c",
            "<a//b/>|a//b/||a|",
        ]
    );
}

#[tokio::test]
async fn a_path_that_is_not_utf8_is_passed_as_it_is() {
    let job = templated(&["sh", "-c", r#"printf %s "$1" > seen"#, "sh", "{/.}.png"]);
    job.publish([b"photos/caf\xe9.jpg"]).await;
    job.ends(0).await;
    assert_eq!(fs::read(job.path("seen")).unwrap(), b"caf\xe9.png");
}

#[tokio::test]
async fn a_field_is_data_and_a_unit_without_it_is_rejected_alone() {
    let job = templated(&["printf", "%s|%s\n", "{First Name}", "{a.b}"]);
    let dead = [
        (
            r#"{"First Name":"x"}"#,
            "`{a.b}` has no value, since the body has no such field",
        ),
        (r#"{"First Name":null}"#, "is null"),
        (r#"{"First Name":"\u0000"}"#, "NUL"),
        ("private", "not JSON"),
    ];
    let long = format!(r#"{{"First Name":"{}"}}"#, "x".repeat(128 << 10));
    let good = [
        r#"{"First Name":"$(touch x); {a.b}","a":{"b":19.90}}"#,
        r#"{"First Name":"","a.b":[1, {"z": "a \" b", "y": 2}]}"#,
    ];
    job.publish(dead.map(|it| it.0).into_iter().chain(good).chain([&*long]))
        .await;
    let run = job.ends(3).await;
    assert_eq!(
        run.stdout,
        "$(touch x); {a.b}|19.90\n|[1,{\"z\":\"a \\\" b\",\"y\":2}]\n"
    );
    assert!(!job.path("x").exists() && !run.stderr.contains("private"));
    job.assert_dead(&[&dead[..], &[(&long, "128 KiB")]].concat())
        .await;
}

#[tokio::test]
async fn braces_that_are_no_placeholder_stay_and_a_double_one_is_single() {
    let cases = [
        ("{{}}", "{}"),
        ("{{n}", "{n}"),
        ("{{{n}}}", "{7}"),
        (r#"{"a":{"n":{n}}}"#, r#"{"a":{"n":7}}"#),
        (r#"{{"a":{{"n":{n}}}}}"#, r#"{"a":{"n":7}}"#),
        (r#"{{"a":{{"n":{n}}}"#, r#"{"a":{"n":7}}"#),
        (
            "{print $1} ${HOME} %{code} {1,2} {.x} {",
            "{print $1} ${HOME} %{code} {1,2} {.x} {",
        ),
        ("{list.1}", "b"),
    ];
    let job = templated(&[&["printf", "%s\n"][..], &cases.map(|it| it.0)].concat());
    job.publish([r#"{"n":7,"list":["a","b"]}"#]).await;
    let printed = job.ends(0).await.stdout;
    assert_eq!(Vec::from_iter(printed.lines()), cases.map(|it| it.1));
}

#[tokio::test]
async fn a_value_is_never_taken_for_an_option() {
    let bare = templated(&["touch", "{/}"]);
    bare.publish(["in/--version", "fine"]).await;
    bare.ends(3).await;
    bare.assert_dead(&[("in/--version", "put `--` before it")])
        .await;

    let module = templated(&["python3", "-m", "json.tool", "{}"]);
    module.publish(["--help"]).await;
    module.ends(3).await;
    module
        .assert_dead(&[("--help", "put `--` before it")])
        .await;

    for command in [
        &["python3", "-c", "import sys; open(sys.argv[1], 'w')", "{}"][..],
        &["touch", "--", "{}"],
        &["touch", "./{}"],
        &["sh", "-c", r#"touch -- "$1""#, "sh", "{}"],
    ] {
        let job = templated(command);
        job.publish(["--version"]).await;
        job.ends(0).await;
        assert!(job.path("--version").exists());
    }
    let negative = templated(&["expr", "{}", "+", "7"]);
    negative.publish(["-5"]).await;
    assert_eq!(negative.ends(0).await.stdout, "2\n");
}

#[tokio::test]
async fn a_placeholder_in_code_or_in_the_programs_name_is_refused_with_advice() {
    for (command, advice) in [
        (&["{}"][..], "program's name"),
        (&["./{tool}", "x"], "program's name"),
        (&["sh", "-c", "echo {}"], r#""$1""#),
        (&["/bin/bash", "-lc", "echo {name}"], "sh {name}`"),
        (
            &["bash", "-euo", "pipefail", "-c", "--", "echo {}"],
            r#""$1""#,
        ),
        (&["env", "A=1", "sh", "-c", "echo {}"], r#""$1""#),
        (&["env", "-S", "echo {}"], "`env` runs"),
        (
            &["uv", "run", "python3.12", "-uc", "print('{}')"],
            "sys.argv[1]",
        ),
        (&["node", "-pe", "'{}'"], "process.argv[1]"),
        (&["perl", "-lane", "print {}"], "`perl` runs"),
        (&["awk", "-F", ",", "/{}/"], "awk -v"),
        (&["awk", "{print}"], "write `{{`"),
        (
            &["timeout", "5", "jq", "--arg", "a", "b", ".{name}"],
            "jq --arg",
        ),
        (&["ssh", "-p", "22", "host", "rm", "{}"], "stdin"),
    ] {
        assert_says(
            &templated(command)
                .run(&["check"])
                .await
                .exited(2)
                .stderr
                .into(),
            advice,
        );
    }
}

#[tokio::test]
async fn a_placeholder_beside_code_is_allowed() {
    for command in [
        &[
            "sh",
            "-c",
            r#"echo "${1}" "${HOME}"; f() { :; }"#,
            "sh",
            "{}",
        ][..],
        &["sh", "{}"],
        &["python3", "-c", "print({'a': 1})", "-c", "{}"],
        &["python3", "-m", "json.tool", "{}"],
        &["awk", "-v", "n={n}", "{print $1}", "{}"],
        &["awk", "-f", "program", "{}"],
        &["grep", "-c", "sed", "{}"],
    ] {
        assert_eq!(
            templated(command).run(&["check"]).await.exited(0).stderr,
            ""
        );
    }
}

#[tokio::test]
async fn without_template_a_placeholder_within_an_argument_is_a_warning() {
    let command = ["cp", "{}", "{}.bak"];
    let warned = job(&command, "").run(&["check"]).await.exited(0);
    assert_says(&warned.stderr.into(), "set `template = true`");
    for quiet in [
        job(&command, ", template = false"),
        job(&["awk", "{print}", "{}"], ""),
    ] {
        assert_eq!(quiet.run(&["check"]).await.exited(0).stderr, "");
    }
    let batched = job(&command, ", template = true, format = 'lines'");
    assert_says(&batched.ends(2).await.stderr.into(), "`template` needs");
}
