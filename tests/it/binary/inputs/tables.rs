//! `csv`: a table as spreadsheets save it gives the units of a clean one, or a message.

use super::{assert_refused, assert_same, bodies, doubts, project, publish, utf16};

const CLEAN: &str = "name,city,n\nAnn,Zürich,1\n\"B, \"\"C\"\"\",\"x;\ny\",\n";
const UNITS: [&str; 2] = [
    r#"{"name":"Ann","city":"Zürich","n":"1"}"#,
    r#"{"name":"B, \"C\"","city":"x;\ny","n":""}"#,
];

/// The same table with this separator, and `end` after each row.
fn table(separator: &str, end: &str) -> String {
    let rows = [
        ["name", "city", "n"],
        ["Ann", "Zürich", "1"],
        ["\"B, \"\"C\"\"\"", "\"x;\ny\"", ""],
    ];
    rows.map(|row| row.join(separator) + end).concat()
}

#[tokio::test]
async fn a_table_gives_the_same_units_however_it_was_saved() {
    let quoted =
        "\"name\",\"city\",\"n\"\n\"Ann\",\"Zürich\",\"1\"\n\"B, \"\"C\"\"\" , \"x;\ny\",\"\"";
    let saved = [
        ("clean", CLEAN.into()),
        ("no-last-break", CLEAN.trim_end().into()),
        ("semicolons", table(";", "\r\n").into()),
        ("tabs", table("\t", "\n").into()),
        ("old-mac", table(",", "\r").into()),
        ("mark", format!("\u{feff}{quoted}").into()),
        ("utf16", utf16(&format!("\u{feff}{}", table("\t", "\r\n")))),
        ("sep", format!("sep=;\r\n{}", table(";", "\r\n")).into()),
        ("sep-bar", format!("\"sep=|\"\n{}", table("|", "\n")).into()),
        ("blank-rows", format!("\n{}", table(";", "\n\n  \n")).into()),
        ("bare", format!(";;\n{}", table(";", "\n;;\n")).into()),
        ("spaced", table(", ", "\n").into()),
        ("empty-last-columns", table(",", ",,\n").into()),
        ("empty-inner-columns", table(",,", "\n").into()),
        (
            "padded-names",
            CLEAN.replacen("city,n", "city ,n ", 1).into(),
        ),
    ];
    assert_same("csv", &saved, &UNITS).await;
}

#[tokio::test]
async fn the_separator_is_the_one_that_fits_every_row_and_cells_are_kept_as_they_are() {
    let project = project();
    let cases = [
        ("a;b, net, EUR\nx;1,5\n", r#"{"a":"x","b, net, EUR":"1,5"}"#),
        ("a\tb,c\nx\t1,5\n", r#"{"a":"x","b,c":"1,5"}"#),
        ("a,\"b;c;d\"\n1,2;3;4\n", r#"{"a":"1","b;c;d":"2;3;4"}"#),
        ("only\nx;y\n", r#"{"only":"x;y"}"#),
        ("a,b\n 007 ,5\" disk\n", r#"{"a":" 007 ","b":"5\" disk"}"#),
        ("a\na\n", r#"{"a":"a"}"#),
    ];
    for (table, _) in cases {
        let arguments = ["publish", "in", "--format", "csv"];
        project.run_with_input(&arguments, table).await.exited(0);
    }
    assert_eq!(bodies(&project).await, cases.map(|(_, unit)| unit));
}

#[tokio::test]
async fn a_table_that_could_be_misread_is_refused_with_its_cause_and_line() {
    let late = format!("a,b\r\n{}\r\nsecret\r\n", "1,\"x\r\ny\"\r\n".repeat(9_000));
    let cases: &[(&[u8], &str)] = &[
        (
            b"Report\n\na,b\n1,2\n",
            "line 3: the row has 2 cells, but the header on line 1 has 1",
        ),
        (b"Report\na;b\n1;2\n", "if line 1 is a title"),
        (b"Sales, 2026\na;b\n1;2,5\n", "if line 1 is a title"),
        (b"Report,,\n,,\na,b,c\n1,2,3\n", "if line 1 is a title"),
        (
            b"a,secret,secret\n1,2,3\n",
            "line 1: columns 2 and 3 of the header have the same name",
        ),
        (
            b",a\n0,secret\n",
            "line 2: column 1 has a value, but no name",
        ),
        (b"a,b\r1,2\r\r1,2,secret\r", "line 4: the row has 3 cells"),
        (late.as_bytes(), "line 18003: the row has 1 cell,"),
        (
            b"a,b\n1,\"secret\n2,3\n",
            "line 2: the quote that opens column 2 is not closed",
        ),
        (
            b"a,b\n1,\"x\n2,\"y\"\n",
            "line 2: the quote that opens column 2 is not closed, or text",
        ),
        (
            b"a,b\n\"x\"y,2\n",
            "line 2: text follows the closing quote in column 1",
        ),
        (b"a,b\n1,2\n3,Z\xfcrich\n", "line 3: it is not UTF-8"),
        (&utf16("a,b\n1,2\n"), "line 1: it looks like UTF-16 without"),
        (
            &[&utf16("\u{feff}a\nb")[..], b"\x3d\xd8"].concat(),
            "line 2: it is damaged UTF-16",
        ),
        (b"a;b,c\n1;2,5\n", "`sep=,` or `sep=;`"),
        (b"```csv\na\n1\n```\n", "line 1: it is a Markdown fence"),
        (b"{\"a\":1}\n{\"a\":2}\n", "it looks like JSON"),
        (b"PK\x03\x04\x14\0", "save the sheet as CSV"),
        (&[b','; 20_000], "limit of 16384 columns"),
    ];
    assert_refused("csv", cases).await;
}

#[tokio::test]
async fn a_table_that_is_valid_but_odd_gets_a_warning() {
    let project = project();
    let cases = [
        (
            "a,b\n1,2\n\u{feff}a,b\n3,4\n",
            "line 3: it repeats the header",
            2,
        ),
        (
            "a,b\nx,2\nTotal,2\n",
            "line 3: it looks like a row of totals",
            2,
        ),
        ("Ann,12.5\nBob,3\n", "line 1: it is taken as the header", 1),
        ("a|b\n1|2\n", "`sep=|`", 1),
        ("a,b\n", "holds no units", 0),
    ];
    for (table, words, units) in cases {
        project.write("t", table);
        let run = publish(&project, &["t", "--format", "csv"]).await.exited(0);
        assert!(
            matches!(&doubts(&run)[..], [doubt] if doubt.contains(words)),
            "{run:?}"
        );
        assert_eq!(run.events("published")[0]["units"], units);
    }
}
