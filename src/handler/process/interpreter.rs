//! What well-known interpreters make of their arguments: which are code, and which is a script's file.

/// Programs that run the command which follows their own arguments.
const WRAPPERS: &str = "env sudo doas timeout nice ionice nohup time stdbuf setsid chroot xargs \
                        busybox docker podman kubectl";

/// What the arguments that are not options are.
#[derive(Clone, Copy, PartialEq)]
enum Operands {
    /// The first is a script's file, or under a code option the script. The rest are its arguments.
    Shell,
    /// The first is a script's file, unless an option gave code. Options end there.
    Script,
    /// The first is code, unless an option gave code or a file of it.
    CodeFirst,
    /// The first says where the rest are run.
    CodeAfterFirst,
    Data,
}

/// Each list has spaces between its words.
struct Language {
    /// Without a version at their ends.
    names: &'static str,
    /// The options whose value is code.
    code: &'static str,
    /// The other options that take a value. One that is listed twice takes two.
    valued: &'static str,
    operands: Operands,
    /// How to pass a value safely. `{}` stands for it.
    advice: &'static str,
}

const AS_ARGUMENT: &str = "pass it as an argument after the code, and read it there";
const IN_A_SCRIPT: &str = "pass it to a script of your own, which can quote it";

const fn language(
    names: &'static str,
    [code, valued]: [&'static str; 2],
    operands: Operands,
    advice: &'static str,
) -> Language {
    Language {
        names,
        code,
        valued,
        operands,
        advice,
    }
}

#[rustfmt::skip]
const LANGUAGES: &[Language] = &[
    language("sh bash dash ash zsh ksh mksh", ["-c", "-o -O --rcfile --init-file"], Operands::Shell,
        r#"pass it as an argument and write "$1" in the script, as in `sh -c 'echo "$1"' sh {}`"#),
    language("python pypy", ["-c -m", "-W -X"], Operands::Script,
        "pass it as an argument after the code, and read `sys.argv[1]`"),
    language("node nodejs bun", ["-e -p --eval --print", "-r --require --import --input-type"], Operands::Script,
        "pass it as an argument after the code, and read `process.argv[1]`"),
    language("perl", ["-e -E -M -m", "-I"], Operands::Script, AS_ARGUMENT),
    language("ruby", ["-e", "-I -r -C -E"], Operands::Script, AS_ARGUMENT),
    language("php", ["-r -R -B -E", "-d -c"], Operands::Script, AS_ARGUMENT),
    language("lua luajit Rscript", ["-e", "-l"], Operands::Script, AS_ARGUMENT),
    language("fish csh tcsh", ["-c --command", ""], Operands::Script, AS_ARGUMENT),
    language("awk gawk mawk nawk", ["-e --source", "-f --file -v -F"], Operands::CodeFirst,
        "pass it in a variable, as in `awk -v name={}`"),
    language("jq", ["", "-f --from-file -L --indent --arg --arg --argjson --argjson --slurpfile --slurpfile --rawfile --rawfile"],
        Operands::CodeFirst, "pass it in a variable, as in `jq --arg name {}`"),
    language("sed", ["-e --expression", "-f --file"], Operands::CodeFirst, IN_A_SCRIPT),
    language("ssh", ["", "-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -R -S -W -w"],
        Operands::CodeAfterFirst, "let the remote command read the body from its stdin"),
    language("sqlite duckdb", ["", ""], Operands::CodeAfterFirst, IN_A_SCRIPT),
    language("su runuser flock psql", ["-c --command", ""], Operands::Data, IN_A_SCRIPT),
    language("mysql mariadb", ["-e --execute", ""], Operands::Data, IN_A_SCRIPT),
    language("env", ["-S --split-string", "-u -C"], Operands::Script, IN_A_SCRIPT),
];

/// A word of a command that an interpreter runs.
pub(in crate::handler) struct Code<'a> {
    pub index: usize,
    pub program: &'a str,
    pub advice: &'static str,
    /// Whether the interpreter hands all later words to the code, unread.
    pub ends_options: bool,
}

/// The words that are code. An interpreter may stand anywhere, as in `uv run python -c`.
pub(in crate::handler) fn code(command: &[String]) -> Vec<Code<'_>> {
    let is_wrapped = command.first().is_some_and(|it| has(WRAPPERS, name(it)));
    let mut found = Vec::new();
    for (start, program) in command.iter().enumerate() {
        let Some(language) = Language::of(program) else {
            continue;
        };
        // With no option to show that it runs, it may be a mere word, as in `grep sed FILE`.
        let needs_no_option = [Operands::CodeFirst, Operands::CodeAfterFirst];
        if start > 0 && !is_wrapped && needs_no_option.contains(&language.operands) {
            continue;
        }
        let arguments = &command[start + 1..];
        let (code, _) = language.read(arguments);
        // A module that `python -m` runs reads options as any program does.
        let option = code
            .first()
            .and_then(|at| options(&arguments[*at]).find(|it| has(language.code, &it.0)));
        let is_python_text =
            language.names.starts_with("python") && option.is_some_and(|it| it.0 == "-c");
        found.extend(code.into_iter().map(|index| Code {
            index: start + 1 + index,
            program,
            advice: language.advice,
            ends_options: language.operands == Operands::Shell || is_python_text,
        }));
    }
    found
}

/// The file that the command's interpreter will run, where that is beyond doubt.
pub(super) fn script(command: &[String]) -> Option<&str> {
    let (program, arguments) = command.split_first()?;
    let (code, operands) = Language::of(program)?.read(arguments);
    let (options, rest) = arguments.split_at(*operands.first()?);
    // Any other option may change where the file is looked for.
    let is_plain = options.iter().all(|it| has("-u -e -eu -x -B -w", it));
    let file = rest.first()?;
    let (_, extension) = file.rsplit_once('.')?;
    let is_script = has("sh bash py js mjs cjs ts pl rb php lua R", extension);
    let runs_files = matches!(
        Language::of(program)?.operands,
        Operands::Shell | Operands::Script
    ) && name(program) != "env";
    (runs_files && code.is_empty() && is_plain && is_script && !file.contains('{')).then_some(file)
}

impl Language {
    fn of(program: &str) -> Option<&'static Self> {
        LANGUAGES.iter().find(|it| has(it.names, name(program)))
    }

    /// The indices of the arguments that are code, and of those that are operands.
    fn read(&self, arguments: &[String]) -> (Vec<usize>, Vec<usize>) {
        let (mut code, mut operands) = (Vec::new(), Vec::new());
        let (mut has_code, mut index) = (false, 0);
        let is_shell = self.operands == Operands::Shell;
        while let Some(word) = arguments.get(index) {
            let is_option = word.starts_with('-') || (is_shell && word.starts_with('+'));
            let ends_options = match self.operands {
                Operands::Shell | Operands::Script => !is_option,
                Operands::CodeAfterFirst => !is_option && !operands.is_empty(),
                Operands::CodeFirst | Operands::Data => false,
            };
            if ends_options || word == "--" {
                operands.extend(index + usize::from(is_option)..arguments.len());
                break;
            }
            if !is_option {
                operands.push(index);
            } else if is_shell {
                // A shell's options take their values from the next words, wherever they stand in `-ceo`.
                has_code |= !word.starts_with("--") && word.contains('c');
                code.extend(word.contains('{').then_some(index));
                index += options(word).filter(|it| has(self.valued, &it.0)).count();
            } else if let Some((option, attached)) =
                options(word).find(|(it, _)| has(self.code, it) || has(self.valued, it))
            {
                has_code |= has(self.code, &option) || has("-f --file --from-file", &option);
                if has(self.code, &option) {
                    code.push(index);
                    // In Node's `-pe`, what follows the `p` is another option.
                    if attached.is_empty() || attached == "e" {
                        index += 1;
                        code.push(index);
                    }
                    if self.names.starts_with("python") {
                        break;
                    }
                } else if attached.is_empty() {
                    index += self.valued.split(' ').filter(|it| *it == option).count();
                }
            }
            index += 1;
        }
        match self.operands {
            Operands::Shell if has_code => code.extend(operands.first()),
            Operands::CodeFirst if !has_code => code.extend(operands.first()),
            Operands::CodeAfterFirst => code.extend(operands.iter().skip(1)),
            _ => {}
        }
        (code, operands)
    }
}

/// Each option in a word such as `-lc` or `--eval=1`, with what follows it there.
fn options(word: &str) -> impl Iterator<Item = (String, &str)> {
    let long = word.starts_with("--").then(|| {
        let (option, value) = word.split_once('=').unwrap_or((word, ""));
        (option.to_owned(), value)
    });
    let letters = word.char_indices().skip(1);
    let letters = letters.take_while(|(_, letter)| letter.is_ascii_alphanumeric());
    long.into_iter()
        .chain(letters.map(|(at, letter)| (format!("-{letter}"), &word[at + 1..])))
}

/// `python` for `/usr/bin/python3.12`.
fn name(program: &str) -> &str {
    let file = program.rsplit('/').next().unwrap_or(program);
    file.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

fn has(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|it| it == word)
}
