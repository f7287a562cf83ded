//! The examples that learn through a tape.

use super::Example;
use crate::support::devices;

#[test]
fn a_gust_blows_smoke_towards_its_target() {
    for device in devices() {
        let example = Example::run("smoke", device, &["8", "16"]);
        example.assert_figure("round 0: mean square miss", 0.18..);
        example.assert_figure("miss", ..0.1);
        assert_eq!(example.picture_size("smoke.png"), [80, 16]);
    }
}

#[test]
fn a_soft_body_learns_to_move() {
    for device in devices() {
        let example = Example::run("soft_body", device, &["4", "200"]);
        // The body is its own mirror image, so with slack muscles it stays where it is.
        example.assert_figure("round 0: it covers", -0.1..0.1);
        example.assert_figure("it covers", 0.5..);
        assert_eq!(example.picture_size("soft_body.png"), [640, 750]);
    }
}
