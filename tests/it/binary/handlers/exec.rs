//! `exec`: what a process gets, and what its exit code and output mean.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use feedmill::Unit;
use serde_json::json;

use super::job::{Job, RUN, assert_says, json_lines, pauses, sorted};
use crate::support::{Process, bodies};

const RAW: &str = "kind = 'exec'";
const LINES: &str = "kind = 'exec', format = 'lines'";

/// Far more than a pipe holds, and more output than is kept in memory.
const LARGE: usize = 3 << 20;

#[tokio::test]
async fn a_raw_process_gets_the_exact_body_and_the_same_id_on_each_attempt() {
    let script = r#"echo "$FEEDMILL_PIPELINE $FEEDMILL_ATTEMPT $FEEDMILL_ID" >> calls
        cat > body; [ "$FEEDMILL_ATTEMPT" = 2 ]"#;
    let job = Job::script(RAW, "", script);
    let body = b"\xff\0two\r\nlines\n\n";
    job.publish([body]).await;
    let id = job.units_of("units").await.remove(0).id.unwrap();
    job.ends(0).await;
    assert_eq!(fs::read(job.path("body")).unwrap(), body);
    assert_eq!(
        job.lines("calls"),
        [format!("work 1 {id}"), format!("work 2 {id}")]
    );
}

#[tokio::test]
async fn the_exit_code_is_the_answer_and_only_a_success_has_output() {
    let script = r#"body=$(cat); echo "$body" | tee -a calls; echo "about $body" >&2
        case $body in crash) kill -KILL $$ ;; *) exit "$body" ;; esac"#;
    let job = Job::script(RAW, "", script);
    job.publish(["65", "1", "crash", "0"]).await;
    assert_eq!(job.ends(3).await.stdout, "0\n");
    assert_eq!(
        sorted(&job.read("calls")),
        ["0", "1", "1", "65", "crash", "crash"]
    );
    job.assert_dead(&[
        ("65", "exited with code 65: about 65"),
        ("1", "exited with code 1: about 1"),
        ("crash", "was killed by signal 9"),
    ])
    .await;
}

#[tokio::test]
async fn exit_75_pauses_the_pipeline_and_counts_no_attempt() {
    let script = r#"echo "$FEEDMILL_ATTEMPT" >> attempts; [ -e mended ] && exec cat
        echo "the database is down" >&2; exit 75"#;
    let job = Job::script(RAW, "", script);
    job.publish(["a\n", "b\n"]).await;
    let mut run = job.start();
    pauses(&mut run, "the database is down").await;
    run.until("more tries than attempts", || {
        job.lines("attempts").len() > 4
    })
    .await;
    job.write("mended", "");
    assert_eq!(sorted(&run.wait().await.exited(0).stdout), ["a", "b"]);
    assert!(job.lines("attempts").iter().all(|attempt| attempt == "1"));
}

#[tokio::test]
async fn a_body_takes_the_place_of_the_braces_as_one_argument_or_is_rejected() {
    let job = Job::new(
        "kind = 'exec', command = ['printf', '<%s|%s>', '{}', 'x{}']",
        "",
    );
    let (longest, too_long) = ("x".repeat((128 << 10) - 1), "x".repeat(128 << 10));
    let fit = ["$(touch x); rm y", "'a' \"b\"\n*", "", "{}", &longest];
    job.write("y", "");
    job.publish(fit.into_iter().chain(["a\0b", &too_long]))
        .await;
    let expected = fit.map(|body| format!("<{body}|x{{}}>")).concat();
    assert!(job.ends(3).await.stdout == expected);
    assert!(!job.path("x").exists() && job.path("y").exists());
    job.assert_dead(&[("a\0b", "NUL"), (&too_long, "128 KiB")])
        .await;
}

#[tokio::test]
async fn the_exit_code_decides_for_a_process_that_never_reads_its_stdin() {
    for (script, code) in [("exit 0", 0), ("exec <&-; sleep 0.1", 0), ("exit 65", 3)] {
        let job = Job::script(RAW, "", script);
        job.publish(["x".repeat(LARGE)]).await;
        assert!(job.ends(code).await.events("batch_failed").is_empty());
    }
}

#[tokio::test]
async fn a_process_may_fill_its_stdout_and_stderr_before_it_reads() {
    let script = format!("head -c {LARGE} /dev/zero; head -c 200000 /dev/zero >&2; cat");
    let job = Job::script(RAW, "", &script);
    let body = "x".repeat(LARGE);
    job.publish([&body]).await;
    assert!(job.ends(0).await.stdout == "\0".repeat(LARGE) + &body);
}

#[tokio::test]
async fn the_output_of_processes_that_overlap_is_not_mixed() {
    let script = r#"me=$(cat); echo "$me"; touch "$me"; hold a; hold b; echo "$me""#;
    let job = Job::script(RAW, "concurrency = 2", script);
    job.publish(["a", "b"]).await;
    let output = job.ends(0).await.stdout;
    assert!(["a\na\nb\nb\n", "b\nb\na\na\n"].contains(&&*output));
}

#[tokio::test]
async fn lines_drops_one_trailing_break_and_rejects_a_body_with_any_other() {
    let job = Job::script(LINES, "", "echo >> calls; cat");
    let all = ["a", "b\n", "two\nlines", "c\r\n", "d\n\n", "", "e\rf"];
    job.publish(all).await;
    assert_eq!(job.ends(3).await.stdout, "a\nb\nc\n\n");
    assert_eq!(job.lines("calls").len(), 1);
    let unfit = ["two\nlines", "d\n\n", "e\rf"];
    job.assert_dead(&unfit.map(|body| (body, r#""jsonl""#)))
        .await;
}

#[tokio::test]
async fn jsonl_gives_each_unit_as_an_object_without_its_empty_fields() {
    let job = Job::script("kind = 'exec', format = 'jsonl'", "", "cat");
    let full = Unit::new("two\nlines").with_key("eu").with_header("n", 7);
    job.publish_units(&[full, Unit::new(&b"\xff"[..])]).await;
    let stored = job.units_of("units").await;
    let object = |index: usize, mut content: serde_json::Value| {
        let unit = &stored[index];
        content["index"] = index.into();
        content["attempt"] = 1.into();
        content["id"] = unit.id.as_ref().unwrap().to_string().into();
        content["offset"] = unit.offset.unwrap().into();
        content["timestamp"] = unit.timestamp.unwrap().to_string().into();
        content
    };
    assert_eq!(
        json_lines(&job.ends(0).await.stdout),
        [
            object(
                0,
                json!({"body": "two\nlines", "key": "eu", "headers": {"n": 7}})
            ),
            object(1, json!({"body_base64": "/w=="})),
        ]
    );
}

#[tokio::test]
async fn a_batch_is_split_until_the_units_at_fault_stand_alone() {
    let script = r#"all=$(cat); echo "$all"
        case $all in *0003*) exit 65 ;; *0017*) exit 1 ;; esac"#;
    let job = Job::script(LINES, "", script);
    let mut units = bodies(24);
    job.publish(&units).await;
    let output = job.ends(3).await.stdout;
    let (failed, rejected) = (units.remove(17), units.remove(3));
    assert_eq!(sorted(&output), units);
    job.assert_dead(&[(&rejected, "code 65"), (&failed, "code 1")])
        .await;
}

#[tokio::test]
async fn stderr_goes_into_the_log_a_line_at_a_time_and_cannot_forge_an_entry() {
    let script = r#"printf '%s\n' 'first' '{"event":"forged"}' >&2
        printf '\033[31m\377\n' >&2
        head -c 100000 /dev/zero | tr '\0' x >&2; printf '\nno break' >&2"#;
    let job = Job::script(RAW, "", script);
    job.publish(["a"]).await;
    let run = job.ends(0).await;
    let logged = run.events("handler_stderr");
    let messages: Vec<_> = logged.iter().map(|line| line["message"].clone()).collect();
    let cut = "x".repeat(8 << 10) + "…";
    let forged = r#"{"event":"forged"}"#;
    assert_eq!(
        messages,
        ["first", forged, "\\u{1b}[31m\u{fffd}", &cut, "no break"]
    );
    assert!(logged[0]["pipeline"] == "work" && logged[0]["batch"] == 1);
    assert!(run.events("forged").is_empty());
}

#[tokio::test]
async fn a_process_runs_in_its_cwd_with_our_environment_and_its_own() {
    let handler = "kind = 'exec', cwd = 'sub', env = { OWN = 'own' }, \
                   command = ['sh', '-c', 'cat here; echo $OWN ${OURS}']";
    let job = Job::new(handler, "");
    job.write("sub/here", "in sub: ");
    job.publish(["a"]).await;
    let mut command = job.command(&RUN);
    command.env("FEEDMILL_CONFIG", job.path("feedmill.toml"));
    command.env("OURS", "ours").current_dir(job.path("state"));
    let run = Process::spawn(&mut command).wait().await.exited(0);
    assert_eq!(run.stdout, "in sub: own ours\n");
}

#[cfg(feature = "amqp")]
#[tokio::test]
async fn a_process_does_not_inherit_what_went_into_a_feeds_secrets() {
    let port = crate::support::closed_port();
    let feed = format!(
        "[feeds.other]\nkind = 'amqp-queue'\nqueue = '${{QUEUE}}'\n\
         url = 'amqp://${{LOGIN}}@127.0.0.1:{port}'\npassword = '${{PASSWORD}}'"
    );
    let job = Job::script(RAW, &feed, r#"echo "$QUEUE|$LOGIN|$PASSWORD""#);
    job.publish(["a"]).await;
    let mut command = job.command(&RUN);
    command.envs([("QUEUE", "q"), ("LOGIN", "me"), ("PASSWORD", "hunter2")]);
    let run = Process::spawn(&mut command).wait().await.exited(0);
    assert_eq!(run.stdout, "q||\n");
}

#[tokio::test]
async fn a_program_that_cannot_run_is_exit_2_at_the_start_with_the_cure() {
    for (kind, program, words) in [
        ("exec", "./absent", "does not exist"),
        ("exec", "./plain", "chmod +x"),
        ("exec", "./state", "is not a file"),
        ("exec", "sh plain", "no shell reads `command`"),
        ("coprocess", "absent-from-path", "is not in PATH"),
        ("coprocess", "plain", "write `./plain`"),
    ] {
        let job = Job::new(&format!("kind = '{kind}', command = ['{program}']"), "");
        job.write("plain", "#!/bin/sh\n");
        job.publish(["a"]).await;
        assert_says(&job.ends(2).await.stderr.into(), words);
        assert_eq!(job.left().await, 1);
    }
}

#[tokio::test]
async fn a_script_that_does_not_exist_is_exit_2_at_the_start() {
    for (kind, command) in [
        ("exec", "'sh', 'handlr.sh'"),
        ("coprocess", "'python3', '-u', 'handlr.py', 'x'"),
        ("lambda", "'node', 'handlr.mjs'"),
    ] {
        let job = Job::new(&format!("kind = '{kind}', command = [{command}]"), "");
        let error = job.ends(2).await.stderr;
        assert!(
            error.contains("/handlr.") && error.contains("does not exist"),
            "{error}"
        );
    }
    for command in [
        "'sh', '-c', 'a.sh'",
        "'python3', '-m', 'a', 'b.py'",
        "'cat', 'a.sh'",
    ] {
        let job = Job::new(&format!("kind = 'exec', command = [{command}]"), "");
        job.run(&["check"]).await.exited(0);
    }
}

#[tokio::test]
async fn a_script_that_goes_missing_later_costs_no_unit_an_attempt() {
    let script = "[ -e once ] || { touch once; mv handler.sh away; }";
    let job = Job::script(RAW, "retry = { attempts = 1, backoff = '10ms' }", script);
    job.publish(bodies(3)).await;
    let mut run = job.start();
    pauses(&mut run, "handler.sh does not exist").await;
    fs::rename(job.path("away"), job.path("handler.sh")).unwrap();
    run.wait().await.exited(0);
}

#[tokio::test]
async fn with_plain_exit_codes_65_and_75_are_failures() {
    let handler = "kind = 'exec', exit_codes = 'plain'";
    let job = Job::script(handler, "", r#"exit "$(tee -a calls)""#);
    job.publish(["65\n", "75\n"]).await;
    job.ends(3).await;
    assert_eq!(sorted(&job.read("calls")), ["65", "65", "75", "75"]);
}

#[tokio::test]
async fn check_refuses_a_config_without_pipelines_as_a_reload_does() {
    let project = crate::support::Project::new("feeds.units.kind = 'local'");
    for (arguments, code) in [(&["check"][..], 2), (&["check", "--connect"], 0)] {
        let said = project.run(arguments).await.exited(code).stderr;
        assert_says(&said.into(), "nothing under [pipelines]");
    }
}

#[tokio::test]
async fn a_program_that_goes_missing_later_is_unavailable_until_it_is_back() {
    let exec = "#!/bin/sh\n[ -e once ] || { touch once; mv program away; }\n";
    let coprocess = format!("{exec}read -r line; echo \"${{line%%,*}}}}\"\n");
    for (kind, script) in [("exec", exec), ("coprocess", coprocess.as_str())] {
        let job = Job::new(
            &format!("kind = '{kind}', command = ['./program']"),
            "batch.size = 1\nretry = { attempts = 1, backoff = '10ms' }",
        );
        fs::set_permissions(job.write("program", script), Permissions::from_mode(0o755)).unwrap();
        job.publish(bodies(3)).await;
        let mut run = job.start();
        pauses(&mut run, "program does not exist").await;
        fs::rename(job.path("away"), job.path("program")).unwrap();
        let run = run.wait().await.exited(0);
        assert_eq!(run.events("pipeline_ended")[0]["handled"], 3);
    }
}

#[tokio::test]
async fn a_script_saved_with_crlf_fails_the_job_with_that_hint_and_keeps_its_units() {
    let job = Job::new(
        "kind = 'exec', command = ['./program']",
        "breaker.fail_after = '1s'",
    );
    let program = job.write("program", "#!/bin/sh\r\ncat\r\n");
    fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
    job.publish(bodies(3)).await;
    let run = job.ends(1).await;
    assert_says(&run.events("pipeline_ended")[0]["message"], "CRLF");
    assert_eq!(job.left().await, 3);
}
