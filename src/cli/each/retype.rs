//! Command lines for a person to paste into a shell.

/// The command line of this process, changed to do all that it has left.
pub(super) fn resuming() -> String {
    let mut args = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let mut words = Vec::new();
    while let Some(word) = args.next().filter(|word| word != "--") {
        if word == "--limit" {
            args.next();
        } else if word != "--resume" && !word.starts_with("--limit=") {
            words.push(word);
        }
    }
    words.extend(["--resume".into(), "--".into()]);
    words.extend(args);
    line(&words)
}

pub(super) fn line(words: &[String]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| quote(word)).collect();
    quoted.join(" ")
}

fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-./:=+%@{}".contains(c);
    // A shell expands `{1..3}`.
    let is_range = word.contains('{') && word.contains("..");
    match !word.is_empty() && word.chars().all(is_plain) && !is_range {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
