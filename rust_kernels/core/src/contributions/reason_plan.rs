//! Which features make up each reason, and where their regions are found.

use crate::compiled::{CompiledModel, Table};
use crate::definition::Definition;

/// The first two blocks of `Ranking::regions` are constant.
const UNSPLIT: u32 = 0;
pub const NO_REGION: u32 = 1;

/// How a model's contributions become its reasons.
pub struct ReasonPlan {
    /// Each reason's features. A group's sum takes the place of its first feature.
    pub members: Vec<Vec<usize>>,
    /// For each feature, its block of `Ranking::regions`.
    pub feature_blocks: Vec<u32>,
    /// The same for an empty place, and then for each reason.
    pub reason_blocks: Vec<u32>,
    pub blocks: usize,
    /// A contribution that is no larger is rounding error, and no reason.
    pub noise: f64,
}

impl ReasonPlan {
    pub fn new(definition: &Definition, model: &CompiledModel) -> Self {
        let mut feature_blocks = vec![UNSPLIT; model.features.len()];
        let split = feature_blocks.iter_mut().zip(&model.features).filter(|(_, f)| f.leaves > 0);
        let mut last = NO_REGION;
        for (block, _) in split {
            last += 1;
            *block = last;
        }
        let members: Vec<_> =
            definition.reasons.iter().map(|(_, members)| members.clone()).collect();
        let block = |(name, members): &(String, Vec<usize>)| match members[..] {
            [only] if *name == definition.inputs[only].name => feature_blocks[only],
            _ => NO_REGION,
        };
        let reason_blocks =
            [NO_REGION].into_iter().chain(definition.reasons.iter().map(block)).collect();
        let largest =
            |values: &mut dyn Iterator<Item = f64>| values.fold(0.0, |a, b| b.abs().max(a));
        let in_curves = model.features.iter().flat_map(|f| &f.tables).map(|table| match table {
            Table::Flat(table) => largest(&mut table.iter().copied()),
            Table::Sloped(table) => largest(&mut table.iter().map(|segment| segment.y)),
        });
        let in_pairs = model.pairs.iter().flat_map(|pair| pair.tables.iter().flatten().copied());
        let noise = 64.0 * f64::EPSILON * largest(&mut in_curves.chain(in_pairs));
        Self { members, feature_blocks, reason_blocks, blocks: last as usize + 1, noise }
    }
}
