//! A tree ensemble's ICE curves. A row goes down each tree once, and forks only where the tree
//! asks about the feature that is varied, in place of going down once for each value.

use calm_core::threads;

/// Rows that go down a tree together, so that no row waits for its own last step.
const BLOCK: usize = 32;

#[derive(Clone, Copy)]
pub struct Node {
    pub feature: u32,
    /// A split's threshold, or a leaf's value.
    pub value: f32,
    /// The next node for a value below the threshold, any other, and NaN. A leaf names itself.
    pub next: [u32; 3],
}

pub struct Forest {
    nodes: Vec<Node>,
    /// Each tree's root and depth.
    trees: Vec<(u32, usize)>,
}

impl Forest {
    pub fn new(nodes: Vec<Node>, roots: &[u32]) -> Result<Self, &'static str> {
        let mut depths = vec![0; nodes.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            if node.next != [index as u32; 3] {
                if node.next.iter().any(|&n| n as usize <= index || n as usize >= nodes.len()) {
                    return Err("a node's children must come after it");
                }
                depths[index] = 1 + node.next.iter().fold(0, |d, &n| d.max(depths[n as usize]));
            }
        }
        let trees = roots.iter().map(|&root| Some((root, *depths.get(root as usize)?)));
        Ok(Self { trees: trees.collect::<Option<_>>().ok_or("a root is no node")?, nodes })
    }

    /// For each of `rows`, which are `width` wide, the sum of its leaves with `feature` set to
    /// each value of the ascending `grid`, and then to NaN.
    pub fn sweep(
        &self,
        rows: &[f32],
        width: usize,
        feature: u32,
        grid: &[f32],
        threads: usize,
    ) -> Vec<f64> {
        let mut halting = self.nodes.clone();
        for (index, node) in halting.iter_mut().enumerate().filter(|(_, n)| n.feature == feature) {
            node.next = [index as u32; 3];
        }
        let below = self.nodes.iter().map(|n| grid.partition_point(|&v| v < n.value)).collect();
        let sweep = Sweep { nodes: &self.nodes, halting, below };
        let points = grid.len() + 1;
        let mut sums = vec![0.0; rows.len() / width * points];
        let blocks = rows.chunks(BLOCK * width).zip(sums.chunks_mut(BLOCK * points));
        threads::share(
            threads,
            blocks,
            || (),
            |(), (rows, sums)| {
                // Each row's rise at each point, the grid's end, and its sum for NaN.
                let mut rises = vec![0.0; BLOCK * (points + 1)];
                for &(root, depth) in &self.trees {
                    let mut at = [root; BLOCK];
                    for _ in 0..depth {
                        for (at, row) in at.iter_mut().zip(rows.chunks_exact(width)) {
                            *at = sweep.step(*at, row);
                        }
                    }
                    let each = rows.chunks_exact(width).zip(rises.chunks_exact_mut(points + 1));
                    for (at, (row, rises)) in at.into_iter().zip(each) {
                        sweep.spread(at, row, (0, grid.len()), true, rises);
                    }
                }
                for (sums, rises) in
                    sums.chunks_exact_mut(points).zip(rises.chunks_exact(points + 1))
                {
                    let mut running = 0.0;
                    for (sum, rise) in sums.iter_mut().zip(rises) {
                        running += rise;
                        *sum = running;
                    }
                    sums[grid.len()] = rises[points];
                }
            },
        );
        sums
    }
}

struct Sweep<'a> {
    nodes: &'a [Node],
    /// The nodes, with those that split on the varied feature made to name themselves.
    halting: Vec<Node>,
    /// How many of the grid's values lie below each node's threshold.
    below: Vec<usize>,
}

impl Sweep<'_> {
    fn step(&self, at: u32, row: &[f32]) -> u32 {
        let node = &self.halting[at as usize];
        let x = row[node.feature as usize];
        node.next[usize::from(x >= node.value) + 2 * usize::from(x.is_nan())]
    }

    /// Add the leaves under `at` to the grid's points in `span`, and to NaN's if `nan`.
    fn spread(&self, mut at: u32, row: &[f32], span: (usize, usize), nan: bool, rises: &mut [f64]) {
        while self.halting[at as usize].next[0] != at {
            at = self.step(at, row);
        }
        let Node { value, next: [left, right, missing], .. } = self.nodes[at as usize];
        if left == at {
            rises[span.0] += f64::from(value);
            rises[span.1] -= f64::from(value);
            rises[rises.len() - 1] += if nan { f64::from(value) } else { 0.0 };
            return;
        }
        let cut = self.below[at as usize].clamp(span.0, span.1);
        for (child, span) in [(left, (span.0, cut)), (right, (cut, span.1))] {
            let nan = nan && child == missing;
            if span.0 < span.1 || nan {
                self.spread(child, row, span, nan, rises);
            }
        }
    }
}
