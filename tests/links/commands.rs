//! `leveret links`

use super::*;
use crate::harness::Shell;

#[test]
fn shovel_is_added_without_a_password_in_the_arguments_and_then_managed() {
    let (shell, other) = (Shell::start(), peer(&[]));
    let api = Api::guest(&shell.server);
    let add = format!(
        "links add-shovel s --from-queue in --to amqp://ann@{} --to-queue out",
        other.address()
    );
    let with_password =
        |line: &str| shell.command(line).env("LEVERET_TO_PASSWORD", PASSWORD).output().unwrap();
    assert!(with_password(&add).status.success());
    assert_moves(&shell.server, &other, 3, 10);
    await_link(&api, "s", |it| it["moved"] == 3);
    let rows = shell.rows("links list --columns vhost,name,type,state,moved");
    assert_eq!(rows, ["/ s shovel running 3"]);
    assert!(
        shell.run("links list").starts_with("VHOST  NAME  TYPE    STATE    RATE  MOVED  BACKLOG")
    );
    let shown = shell.run("links show s");
    assert!(shown.contains("amqp://ann:****@") && shown.contains("queue=out"), "{shown}");

    assert!(String::from_utf8(with_password(&add).stderr).unwrap().contains("exists already"));
    shell.pipe(
        &format!("{add} src-prefetch-count=5 --replace --to-password-file -"),
        PASSWORD.as_bytes(),
    );
    assert_eq!(shell.json("links show s")["value"]["src-prefetch-count"], 5);
    shell.run_all(&["links pause s"]);
    await_state(&api, "s", "paused");
    shell.run_all(&["links resume s", "links restart s"]);
    assert_moves(&shell.server, &other, 3, 10);
    shell.run_all(&["links delete s"]);
    shell.fails("links pause s", 5, "no link 's' in vhost '/'");
    shell.fails(
        "links add-shovel s --from-queue in --to http://host",
        1,
        "--to: the URI is not valid",
    );
    shell.fails("links add-shovel s --from-queue in ack-mode=sometimes", 1, "ack-mode");
}

#[test]
fn upstream_that_no_policy_uses_is_listed_and_paused_too() {
    let shell = Shell::start();
    shell.run_all(&["vhosts add up", "links add-shovel u --from-queue in --to-queue out"]);
    shell.fails("links add-upstream u --from amqp:///up max-hops=2", 0, "no policy uses it yet");
    assert!(shell.rows("links list").contains(&"/ u upstream unused".into()));
    shell.fails("links pause u", 1, "--kind");
    assert_eq!(shell.run("links pause --all -p up"), "");
    assert_eq!(
        shell.run("links pause --all --kind upstream"),
        "paused federation-upstream 'u' in vhost '/'\n"
    );
    assert!(shell.rows("links list").contains(&"/ u upstream paused".into()));
}
