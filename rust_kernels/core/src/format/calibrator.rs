//! A file's calibrator, as the lines that scoring applies.

use super::definition::labels;
use super::messages::{self, calibrator::Method, calibrator::Resumed, calibrator::Streaming};
use crate::definition::Link;
use crate::errors::{ModelError, require};
use crate::scoring::Calibrator;

pub fn read(message: messages::Calibrator) -> Result<Calibrator, ModelError> {
    let categories = labels(messages::Values {
        texts: message.text_categories,
        booleans: message.boolean_categories,
        integers: Vec::new(),
        floats: message.number_categories,
    })?;
    match message.method {
        Some(
            Method::Lines(lines)
            | Method::Streaming(Streaming { lines: Some(lines), .. })
            | Method::Resumed(Resumed {
                streaming: Some(Streaming { lines: Some(lines), .. }), ..
            }),
        ) => {
            let link = match (lines.log_link, lines.biases.len() > lines.slopes.len()) {
                (true, _) => Link::Log,
                (false, true) => Link::Softmax,
                (false, false) => Link::Logit,
            };
            Calibrator::new(link, categories, &lines.slopes, &lines.biases, (0.0, 1.0))
        }
        Some(Method::Anchor(anchor)) => {
            require!(
                anchor.clip_range.len() == 2 && anchor.temperatures.iter().all(|&t| t > 0.0),
                "the calibrator needs a clip_range of two values, and positive temperatures"
            );
            let slopes: Vec<_> = anchor.temperatures.iter().map(|t| 1.0 / t).collect();
            let mut biases: Vec<_> =
                anchor.biases.iter().map(|b| anchor.bias_alpha() * b).collect();
            // The method gives an unseen category no bias.
            if let Some(unseen) = biases.last_mut() {
                *unseen = 0.0;
            }
            let clip = (anchor.clip_range[0], anchor.clip_range[1]);
            Calibrator::new(Link::Logit, categories, &slopes, &biases, clip)
        }
        _ => Err(ModelError("the calibrator is of a kind that this release does not know".into())),
    }
}
