//! `run --input`, whose units lie in the partitions in another order than in the input.

use super::Scene;
use crate::support::Kind;

const RUN: &str = "run --input in --input-format jsonl";

/// Each word is a unit with its own key.
fn write_input(scene: &Scene, words: &str) {
    let line = |word| format!("{{\"body\":\"{word}\",\"key\":\"{word}\"}}\n");
    (scene.project).write("in", String::from_iter(words.split(' ').map(line)));
}

pub async fn resume_does_only_what_has_not_succeeded_in_any_partition(kind: Kind) {
    // After the transform, a dead letter no longer looks like its line.
    let keys = "start = 'next'\nretry.attempts = 1\nbreaker = false\ntransform = 'ascii_upcase'";
    let scene = Scene::new(kind, keys).await;
    (scene.project).write("answer", "case $body in BAD*) exit 1; esac");
    write_input(&scene, "a b bad1 c d e bad2 f");
    scene.run(RUN).await.exited(3);
    assert_eq!(scene.take_seen(), "A B BAD1 BAD2 C D E F");

    write_input(&scene, "f e d c b a mended bad2");
    scene.project.write("answer", "");
    scene.run(&format!("{RUN} --resume")).await.exited(0);
    assert_eq!(scene.take_seen(), "BAD2 MENDED");

    // Units that wait are taken out of their partitions once the input has lost them.
    write_input(&scene, "g h i j k l m n");
    scene
        .run(&format!("{RUN} --restart --limit 1"))
        .await
        .exited(4);
    let done = scene.take_seen();
    write_input(&scene, "h k n");
    scene.run(&format!("{RUN} --resume")).await.exited(0);
    let left = ["H", "K", "N"].into_iter().filter(|word| *word != done);
    assert_eq!(scene.take_seen(), Vec::from_iter(left).join(" "));
}
