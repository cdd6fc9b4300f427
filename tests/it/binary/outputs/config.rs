//! What `check` says of `output`, and of `forward`'s targets.

use crate::support::Project;

const FEEDS: &str = "feeds.in.kind = 'local'\nfeeds.next.kind = 'local'\n";
const RAW: &str = "kind = 'exec', command = ['cat']";

fn pipeline(name: &str, feed: &str, handler: &str, keys: &str) -> String {
    format!("[pipelines.{name}]\nfeed = '{feed}'\nhandler = {{ {handler} }}\n{keys}\n")
}

fn with_output(handler: &str, output: &str) -> String {
    pipeline("p", "in", handler, &format!("output = {output}"))
}

async fn assert_checked(tables: &str, code: i32, words: &str) {
    let project = Project::new(&format!("{FEEDS}{tables}"));
    let said = project.run(&["check"]).await.exited(code).stderr;
    assert!(said.contains(words), "no {words:?} for\n{tables}\n{said}");
}

#[tokio::test]
async fn an_output_that_cannot_work_is_refused_with_its_cause() {
    for (output, words) in [
        ("'nxet'", "did you mean `next`"),
        ("'out.jsonl'", "for a file, write output = { file ="),
        ("3", "expected a feed's name, or a table"),
        ("{}", "needs a `file` or a `feed`"),
        ("{ feed = 'next', file = 'a' }", "not both"),
        ("{ feed = 'next', order = 'input' }", "in input order"),
        ("{ feed = 'next', with_input = true }", "show the input"),
        ("{ file = 'a', seal = true }", "can be sealed"),
        ("{ file = 'a', order = 'feed' }", "`input`"),
        ("'in'", "would come back for ever"),
        ("'in-dead'", "also takes this pipeline's dead letters"),
    ] {
        assert_checked(&with_output(RAW, output), 2, words).await;
    }
}

#[tokio::test]
async fn a_handler_must_have_the_results_that_the_output_needs() {
    let lines = "kind = 'exec', command = ['cat'], format = 'lines'";
    let lambda = "kind = 'http', url = 'http://127.0.0.1:1', format = 'lambda'";
    for (handler, output, words) in [
        ("kind = 'file', path = 'a'", "'next'", "has no results"),
        ("kind = 'forward', to = 'next'", "'next'", "has no results"),
        (lambda, "'next'", "has no results"),
        (lines, "{ file = 'a', order = 'input' }", "a whole batch"),
        (lines, "{ file = 'a', with_input = true }", "a whole batch"),
    ] {
        assert_checked(&with_output(handler, output), 2, words).await;
    }
}

#[cfg(feature = "amqp")]
#[tokio::test]
async fn input_order_needs_a_log() {
    let queue = "[feeds.q]\nkind = 'amqp-queue'\nurl = 'amqp://127.0.0.1:1'\nqueue = 'q'\n";
    let keys = "dead_letters = 'discard'\noutput = { file = 'a', order = 'input' }";
    let tables = queue.to_owned() + &pipeline("p", "q", RAW, keys);
    assert_checked(&tables, 2, "this needs a log").await;
}

#[tokio::test]
async fn a_file_has_one_writer() {
    let first = with_output(RAW, "{ file = 'a' }");
    for (handler, keys) in [
        (RAW, "output = { file = './a' }"),
        ("kind = 'file', path = 'a'", ""),
    ] {
        let both = first.clone() + &pipeline("q", "next", handler, keys);
        assert_checked(&both, 2, "writes this file too").await;
    }
}

#[tokio::test]
async fn jobs_cannot_send_results_in_a_circle() {
    let job = |name, from, to| {
        let keys = format!("end.when = 'sealed'\noutput = '{to}'");
        pipeline(name, from, RAW, &keys)
    };
    let both = job("p", "in", "next") + &job("q", "next", "in");
    assert_checked(&both, 2, "jobs in a circle").await;
}

#[tokio::test]
async fn what_is_probably_not_meant_gets_a_warning() {
    let coprocess = "kind = 'coprocess', command = ['cat']";
    let split = with_output(coprocess, "{ file = 'a', split = false }");
    assert_checked(&split, 0, "only with an `exec` handler").await;
    let park = with_output(RAW, "{ file = 'a', order = 'input' }\npark = true");
    assert_checked(&park, 0, "turns parking off").await;
    let sealed = with_output(RAW, "{ feed = 'next', seal = true }")
        + &pipeline("q", "in", RAW, "dead_letters = 'discard'\noutput = 'next'");
    assert_checked(&sealed, 0, "may still be publishing there").await;
}

#[tokio::test]
async fn every_route_is_checked() {
    for (keys, words) in [
        ("seal = true", "needs a feed in `to`"),
        ("routes = []", "must not be empty"),
        ("routes = [{ to = 'next' }]", "the key `when` is missing"),
        (
            "routes = [{ when = '.a ==', to = 'next' }]",
            "routes[0].when",
        ),
        ("routes = [{ when = '.a', to = 'nxet' }]", "did you mean"),
        (
            "to = 'in-dead', routes = [{ when = '.a', to = 'next' }]",
            "dead letters",
        ),
        (
            "to = 'next', routes = [{ when = '.a', to = 'in' }]",
            "come back for ever",
        ),
    ] {
        let handler = format!("kind = 'forward', {keys}");
        assert_checked(&pipeline("p", "in", &handler, ""), 2, words).await;
    }
}
