//! Sorts the constants of several programs into those that are downloaded, once for all, and those that each makes itself.

use std::collections::{BTreeMap, HashMap, HashSet};

use planish_kernel::{Program, Region, Space};

use crate::Error;
use crate::assembly::LINE;
use crate::constants::ReadOnlyData;

/// Moves the constants that are downloaded into `data`. Those that the setup makes from zeros need only room, like a
/// linker's `.bss`, and get it in the workspace from `made_at` on.
pub fn take_constants(program: &mut Program, data: &mut ReadOnlyData, made_at: usize) -> Result<(), Error> {
    let contents = |region: &Region| &program.constants[region.offset..][..region.bytes];
    let (mut end, mut by_recipe, mut moves) = (made_at, HashMap::new(), BTreeMap::new());
    for call in &program.setup {
        let Some((made, sources)) = call.args.split_first() else { continue };
        if !moves.contains_key(&made.offset) && contents(made).iter().all(|&byte| byte == 0) {
            // Layers that share a filter share what is made of it.
            let recipe = (call.kernel, made.bytes, sources.iter().map(contents).collect::<Vec<_>>());
            let start = *by_recipe.entry(recipe).or_insert_with(|| {
                let start = end;
                end += made.bytes.next_multiple_of(LINE);
                start
            });
            moves.insert(made.offset, (made.bytes, start));
        }
    }
    program.workspace_bytes = end;

    let args = program.setup.iter_mut().chain(&mut program.calls).flat_map(|call| &mut call.args);
    for arg in args.filter(|arg| arg.space == Space::Constants) {
        if let Some((&offset, &(bytes, start))) = moves.range(..=arg.offset).next_back()
            && arg.offset < offset + bytes
        {
            (arg.space, arg.offset) = (Space::Workspace, start + (arg.offset - offset));
        }
    }
    data.take_constants(program)?;

    // Equal weights have been merged, and must be set up only once.
    let mut seen = HashSet::new();
    let places = |args: &[Region]| args.iter().map(|arg| (arg.space, arg.offset)).collect::<Vec<_>>();
    program.setup.retain(|call| seen.insert((call.kernel, places(&call.args))));
    Ok(())
}
