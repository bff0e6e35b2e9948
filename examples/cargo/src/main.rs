//! Classifies a drawing of a digit with the model that `build.rs` has compiled.

#![deny(unsafe_code, warnings)]

mod digits {
    include!(concat!(env!("OUT_DIR"), "/digits.rs"));
}

const DRAWING: &[u8; 64] = b"\
    ..####..\
    ..#..##.\
    .....##.\
    ...###..\
    .....##.\
    ......#.\
    ..#..##.\
    ..####..";

fn main() -> Result<(), digits::Error> {
    let (image, mut scores) = (DRAWING.map(|pixel| f32::from(pixel == b'#')), [0.0; 10]);
    digits::Model::new()?.run(&image, &mut scores)?;
    let best = (0..10).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap();
    println!("digit {best}, with probability {:.2}", scores[best]);
    assert_eq!(best, 3);
    Ok(())
}
