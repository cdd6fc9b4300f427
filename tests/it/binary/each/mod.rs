//! `feedmill each`.

mod resuming;
mod running;
mod terminal;

use std::process::Command;

use crate::support::{Finished, Process, Project};

/// Notes each try, fails on `bad` and hangs on `hang` until the file `mended` exists, and prints its input.
const SCRIPT: &str = r#"echo "$1" >>tried
[ -e mended ] || case $1 in
bad*) echo "cannot do $1" >&2; exit 75 ;;
hang) touch hung; while [ ! -e mended ] && [ -e do.sh ]; do sleep 0.05; done; exit 1 ;;
esac
echo "did $1"
"#;

/// A working folder, and another for the state.
struct Desk {
    work: Project,
    state: Project,
}

impl Desk {
    fn new(list: &str) -> Self {
        let (work, state) = (Project::empty(), Project::empty());
        work.write("do.sh", SCRIPT);
        let desk = Self { work, state };
        desk.list(list);
        desk
    }

    fn list(&self, words: &str) {
        self.work.write("list", words.replace(' ', "\n"));
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.work.command(&[&["each"], arguments].concat());
        command.env("XDG_STATE_HOME", self.state.dir());
        command
    }

    /// The arguments are split at spaces.
    fn spawn(&self, arguments: &str) -> Process {
        Process::spawn(&mut self.command(&arguments.split(' ').collect::<Vec<_>>()))
    }

    async fn each(&self, arguments: &str) -> Finished {
        self.spawn(arguments).wait().await
    }

    /// The inputs tried since this was last asked.
    fn tried(&self) -> String {
        let inputs = self.work.lines("tried").join(" ");
        self.work.write("tried", "");
        inputs
    }
}

#[track_caller]
fn shows(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in:\n{text}");
    }
}
