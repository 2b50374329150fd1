//! A step's peak: its categories, its layers and what would lower it.

use gpumem_report::view::StepFigures;
use gpumem_report::{Report, space_name};

use super::{bytes, spaces, table, text};

const MAX_STEPS: usize = 12;

pub fn section(report: &Report) -> String {
    let steps = String::from_iter(report.step_figures().iter().take(MAX_STEPS).map(step));
    match steps.is_empty() {
        true => steps,
        false => format!(
            r#"<section id="step" data-name="Step"><h2>Inside one step</h2>{steps}</section>"#
        ),
    }
}

fn step(step: &StepFigures) -> String {
    let categories = step.categories.iter().filter(|own| own.1 > 0);
    let categories =
        Vec::from_iter(categories.map(|&(own, bytes)| (own.name(), bytes, own.name().into())));
    let code = |own: &str| {
        if own.is_empty() { String::new() } else { format!("<code>{}</code>", text(own)) }
    };
    let layers = step.layers.iter().map(|own| {
        let place = own
            .place
            .as_ref()
            .map(|(file, line)| format!("{}:{line}", file.rsplit('/').next().unwrap_or_default()));
        let [place, tensor] = [place, own.tensor.clone()].map(Option::unwrap_or_default);
        vec![text(own.name), bytes(own.bytes), code(&place), code(&tensor), code(own.op)]
    });
    let savings = step
        .savings
        .iter()
        .map(|own| vec![text(&own.advice), bytes(own.bytes), text(own.layer.unwrap_or_default())]);
    let batch = step.batch_words.as_ref().map(|own| format!("{own} ")).unwrap_or_default();
    let source = match step.is_compiled {
        true => {
            "The step was compiled into one block, so these figures are from the compiler's plan, of which the record keeps only the peak."
        }
        false if step.is_lower_bound => {
            "The step stopped at the refusal, so it may have needed more."
        }
        false => "This is the step with the highest peak.",
    };
    format!(
        r#"<div class="step" data-space="{space}"><h3>A step needs {least}{need} on {space}</h3><p>{batch}{source}</p>{bar}<div class="tensors"></div>{layers}{savings}</div>"#,
        space = space_name(step.space),
        least = if step.is_lower_bound { "at least " } else { "" },
        need = bytes(step.bytes),
        bar = spaces::bar(&categories),
        layers = table(
            "layers",
            &["Layer", "At the step's peak", "Line", "Largest tensor", "Its op"],
            layers
        ),
        savings = table("", &["Change", "Would save about", "Layer"], savings),
    )
}
